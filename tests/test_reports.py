import os
import subprocess
from html.parser import HTMLParser

import pytest

import pubsub_spark as pubsub
from tests import cases
from tests.needs import program
from tests.operating import plans

pytestmark = pytest.mark.usefixtures("spark")
ODD = '<script>alert("$x^")</script>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", plans.KINDS)
def test_every_kind_of_loaded_plan_has_a_picture_and_a_page(spark, tmp_path, kind):
    plan = pubsub.load(spark, plans.SAVED / "format-1" / kind)
    plan.report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert len(page.sources) == len(plan.plot().axes) >= 2
    assert all(source.startswith("data:image/png") for source in page.sources)
    plan.unpersist()
    assert "lower_bound" in Page(plan._repr_html_()).text


@pytest.fixture(scope="module")
def odd(spark):
    subscribers = cases.subscribers(40).assign(id=[f"{ODD}{n}" for n in range(40)])
    brokers = cases.brokers([0, 0]).assign(id=["b0", ODD, "$b"])
    options = {"attributes": {ODD: ("x_min", "x_max"), "y": "range"}, "effort": 0.05}
    today = subscribers[["id"]][1:].assign(broker=ODD)
    evaluated = pubsub.evaluate_assignment(subscribers, brokers, today, filters="none", **options)
    return evaluated, pubsub.assign_subscribers(subscribers, brokers, **options, load_factor=2)


def test_a_page_leads_with_the_saving_and_names_stay_text(odd, tmp_path):
    today, plan = odd
    plan.report(tmp_path / "new.html", against=today)
    text, saving = (tmp_path / "new.html").read_text(), 1 - plan.summary.cost / today.summary.cost
    assert f"<h1>{saving:.1%} less than the plan in use" in text
    chart = pubsub.plot_comparison({ODD: today, "new": plan})
    assert [bar.get_width() for bar in chart.axes[0].patches] == [own.summary.cost for own in odd]
    assert chart._repr_png_().startswith(b"\x89PNG")


@pytest.mark.once
def test_a_browser_shows_odd_ids_as_text(odd, tmp_path):
    odd[0].report(tmp_path / "today.html")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-quic"]
    flags += ["--no-first-run", "--disable-component-update", "--disable-sync"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it will not start as root otherwise
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [program("chromium"), *flags, (tmp_path / "today.html").as_uri()]
    page = Page(
        subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    )
    assert f"{ODD}0" in page.text
    assert "img" in page.tags
    assert "script" not in page.tags
