import flask
import requests

from sagaharness import Participant, SagaHarness


def make_app():
    app = flask.Flask(__name__)

    @app.get("/orders/<int:number>/<path:rest>")
    @app.get("/orders/", defaults={"number": 1, "rest": "all"})
    def order(number, rest):
        return [
            flask.url_for("order", number=number + 1, rest="a b/c"),
            flask.url_for("order", number=number, rest=rest, page=[2, 3]),
            flask.url_for("static", filename="x.css"),
        ]

    return app


def test_an_app_built_in_a_run_makes_the_urls_that_it_makes_outside():
    def start(path):
        return requests.get(f"http://shop.test{path}", timeout=1).json()

    for path in "/orders/7/x", "/orders/1/all":
        harness = SagaHarness(start=start, participants={"shop": Participant(make_app, url="http://shop.test")})
        assert harness.run(path).result == make_app().test_client().get(path, follow_redirects=True).json
