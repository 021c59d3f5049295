"""What to do about a violation. Each sentence rests on something that happened in its run."""
