"""The report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from sklearn.tree import DecisionTreeClassifier

from privaudit import audit_model
from privaudit.audit.schema.result import Finding
from privaudit.reports.render import render
from tests.support.samples import people, pipeline

HOSTILE = "<script>x</script>$a$"
NAME = '"><img src=x onerror=alert(1)>' + "m" * 80
BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(
    not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH"
)


@pytest.fixture(scope="module")
def result():
    members, others = (
        people(800, seed).replace({"yes": HOSTILE, "north": "</text></svg><b>"}) for seed in (0, 1)
    )
    model = pipeline(DecisionTreeClassifier(), members)
    options = {
        "label": "outcome",
        "id": "id",
        "sensitive": ["region"],
        "checks": ["link", "membership"],
    }
    return audit_model(model, members, others, name=NAME, references=4, workers=1, **options).result


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=BROWSER, args=quiet)


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(render(result), encoding="utf-8")
    return path.as_uri()


def opened(browser, report, width=1200, height=800):
    page, events = browser.new_page(viewport={"width": width, "height": height}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(report)
    assert events == [report]
    return page


def test_the_first_screen_gives_model_date_verdict_and_next_step(browser, report, result):
    page = opened(browser, report)
    header = page.locator("header")
    assert header.bounding_box()["height"] < 700  # with both verdicts, of a screen of 800
    assert all(
        text in header.text_content()
        for text in (NAME, str(result.created.year), "Fail", "Next: Do not release")
    )
    assert "wrongly flags 10 of 1,000 outsiders finds" in page.inner_text(".plain")


def test_users_text_stays_text(browser, report):
    page = opened(browser, report)
    assert page.locator("script, img, iframe, link, svg b").count() == 0
    assert HOSTILE in page.locator("svg text").all_text_contents()
    assert page.locator("th", has_text="</text></svg><b>").count() == 1


def test_every_picture_is_drawn_with_a_caption(browser, report):
    page = opened(browser, report)
    titles = page.locator("figure:has(svg) h3").all_text_contents()
    assert {
        "Members found against false alarms",
        "The Optuna search",
        "Risk by region",
        "Confusion matrix",
    } < set(titles)
    for figure in page.locator("figure:has(svg)").all():
        assert figure.locator("svg").bounding_box()["width"] > 400
        assert len(figure.locator("figcaption").inner_text()) > 40
    ids = page.eval_on_selector_all("[id]", "all => all.map(one => one.id)")
    assert len(ids) == len(set(ids))


def test_the_worst_check_comes_first_and_untested_is_never_green(browser, report):
    page = opened(browser, report)
    assert [
        text.split(maxsplit=1)[1] for text in page.locator(".check .badge").all_inner_texts()
    ] == ["Fail", "Not tested"]
    for badge in page.locator(".badge.not_tested").all():
        red, green, blue = map(
            int, badge.evaluate("b => getComputedStyle(b).color")[4:-1].split(",")
        )
        assert green <= max(red, blue)
    assert page.locator("td .badge.not_tested").count() == 4


@pytest.mark.parametrize("width", [360, 760])
def test_nothing_overflows_a_phone_or_an_artifact_pane(browser, report, width):
    assert opened(browser, report, width).evaluate("document.documentElement.scrollWidth") <= width


def test_it_prints(browser, report):
    assert 3 <= opened(browser, report).pdf(format="A4").count(b"/Type /Page\n") <= 9


def test_a_result_with_nothing_measured_renders(result):
    broken = Finding(check="membership", title="Membership", status="error", reason="It broke.")
    page = render(
        result.model_copy(update={"findings": [broken], "verdict": "inconclusive", "exhibits": []})
    )
    assert "It broke." in page
    assert "<svg" not in page
