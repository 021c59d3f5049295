"""`sagaharness init` writes a file, and pytest runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHOP = """
import asyncio
import urllib.request
from dataclasses import dataclass


@dataclass
class Order:
    id: str
    lines: list[str]


class Checkout:
    def __init__(self, inventory, payments):
        self.stock, self.payments = inventory, payments

    def place(self, order: Order):
        hold = self.stock.reserve(order.id)
        reply = self.payments.charge(order=order.id)
        if reply["status"] != "paid":
            self.undo(hold)

    def undo(self, hold):
        self.stock.release(hold)


class RealCards:
    async def charge(self, order_id, amount):
        raise SystemExit("a real card")

    async def refund(self, order_id):
        raise SystemExit("a real card")


class RealVans:
    async def book(self, order_id):
        raise SystemExit("a real van")


vans = RealVans()


class Delivery:
    def __init__(self):
        self.cards = RealCards()

    async def execute(self, order_id: str, amount: int):
        await self.cards.charge(order_id, amount)
        try:
            await vans.book(order_id)
        except Exception:
            await self.cards.refund(order_id)


def over_http(order):
    def post(url):
        urllib.request.urlopen(url, b"", timeout=5).close()

    post(f"http://stock.test/holds/{order['id']}")
    try:
        post("http://payments.test/charges")
    except OSError:
        post(f"http://stock.test/holds/{order['id']}/release")


def odd_text(order, stock, payments):
    if stock.reserve(order["\\"\\"\\"\\nraise SystemExit(7)#"]) == "'\\nraise SystemExit(7)#":
        payments.charge(order)


def never_succeeds(order, stock):
    stock.reserve(order)
    raise ValueError("no\\nraise SystemExit(7)")


class TwoDoors:
    def buy(self, order): ...

    def sell(self, order): ...
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    return run


@pytest.mark.parametrize(
    ("saga", "file", "lines"),
    [
        (
            "Checkout",
            "test_checkout.py",
            [
                "Step('inventory.reserve', undo='inventory.release')",
                "Step('payments.charge', kind='pivot', fails_with={'status': 'declined'})",
                "events=[Order(id='id-1', lines=['lines-1'])]",
            ],
        ),
        ("Delivery", "test_delivery.py", ["Step('cards.charge', undo='cards.refund')", "patch='shop.vans'"]),
        ("over_http", "test_over_http.py", ["undo='stock.POST /holds/{id}/release'", "url='http://payments.test:80'"]),
        ("odd_text", "test_odd_text.py", ["Step('payments.charge'"]),
    ],
)
def test_the_file_runs_and_finds_the_bug(run, tmp_path, saga, file, lines):
    assert f"Wrote {file}, with 2 steps" in run("sagaharness", "init", f"shop:{saga}").stdout
    text = (tmp_path / file).read_text()
    assert [line for line in lines if line not in text] == []
    output = run("pytest", file).stdout
    assert "1 failed, 1 passed" in output
    assert "took effect and " in output


VIEWS = """
import flask
import requests

app, pages = flask.Flask("trips"), flask.Blueprint("pages", "pages")


def book(user):
    done = []
    try:
        for host in "flights", "hotels", "cars":
            requests.post(f"http://{host}.test/reserve", json={"user": user}, timeout=5).raise_for_status()
            done.append(host)
    except requests.RequestException:
        for host in reversed(done):
            requests.post(f"http://{host}.test/cancel", json={"user": user}, timeout=5)
    return flask.jsonify(done)


@app.post("/trips")
def on_the_app():
    body = flask.request.get_json() or {}
    return book(body["user"])


@pages.post("/trips/<trip_id>")
def on_a_blueprint(trip_id):
    return book(flask.request.json.get("user") + trip_id)
"""


@pytest.mark.parametrize("view", ["on_the_app", "on_a_blueprint"])
def test_a_flask_view_runs_in_a_request(run, tmp_path, view):
    (tmp_path / "trips.py").write_text(VIEWS)
    assert "with 3 steps and 0 questions" in run("sagaharness", "init", f"trips:{view}").stdout
    text = (tmp_path / f"test_{view}.py").read_text()
    assert "events=[{'user': 'user-1'}]" in text
    assert "Step('cars.POST /reserve', undo='cars.POST /cancel')" in text


def test_a_database_session_is_pointed_to_the_store(run, tmp_path):
    (tmp_path / "orders.py").write_text(
        "from sqlalchemy.orm import Session\n\ndef place(order_id, db: Session):\n    db.query(order_id).one()\n"
    )
    assert "db is a database" in run("sagaharness", "init", "orders:place").stderr
    assert "\n#     db.query(order_id).one()\n" in (tmp_path / "test_place.py").read_text()


def test_with_no_graph_the_file_says_why_and_fails(run, tmp_path):
    done = run("sagaharness", "init", "shop.py:never_succeeds", "--output", "tests/test_it.py")
    assert "but with no graph" in done.stderr
    text = (tmp_path / "tests" / "test_it.py").read_text()
    assert "# QUESTION: No graph could be drafted. With no fault the saga raised ValueError" in text
    output = run("pytest", "tests/test_it.py::test_it_has_a_graph").stdout
    assert "1 failed" in output
    assert "With no fault the saga raised ValueError" in output


def test_it_overwrites_only_when_asked(run, tmp_path):
    (file := tmp_path / "test_checkout.py").write_text("mine")
    refused = run("sagaharness", "init", "shop:Checkout")
    assert (refused.returncode, file.read_text()) == (2, "mine")
    assert "--force" in refused.stderr
    assert run("sagaharness", "init", "shop:Checkout", "--force").returncode == 0
    assert "class FakePayments" in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["shop:TwoDoors"], "--start METHOD. Its public methods: buy, sell."),
        (["shop:TwoDoors", "--start", "sel"], "Did you mean 'sell'?"),
        (["shop:vans"], "Name its class or function"),
    ],
)
def test_mistakes(run, tmp_path, arguments, words):
    done = run("sagaharness", "init", *arguments)
    assert done.returncode == 2
    assert words in done.stderr
    assert not list(tmp_path.glob("test_*"))
