"""Searches that are spread over processes or a cluster, go on in the background, and survive being stopped."""

from sagaharness.campaigns.campaign import Campaign, Status
from sagaharness.campaigns.cluster import dask_executor

__all__ = ["Campaign", "Status", "dask_executor"]
