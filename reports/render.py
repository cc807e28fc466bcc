"""The report: one file that needs no network and runs no script."""

from collections.abc import Callable
from itertools import count
from typing import Any

import jinja2
from markupsafe import Markup

from privaudit.audit.schema import wording
from privaudit.audit.schema.exhibits import Exhibit
from privaudit.audit.schema.result import Estimate, Finding, Result, Setting
from privaudit.audit.schema.scan import Scan, ScanRow
from privaudit.audit.schema.settings import Release

Draw = Callable[[Exhibit, str], str]  # from an exhibit, and a prefix for its ids, to SVG
TITLES = {"audit": "Privacy audit", "unlearning": "Test of unlearning", "fix": "Privacy fix"}
HEADLINES = {
    "answers": {
        "pass": "This model passed every check that was run for a release of its answers.",
        "fail": "This model gives away more about its training data than the limits allow.",
        "inconclusive": "The evidence cannot tell whether this model is within the privacy limits.",
    },
    "files": {
        "pass": "This model passed every check that was run for a release of its files.",
        "fail": "This model's files give away more about its training data than the limits allow.",
        "inconclusive": "The evidence cannot tell whether its files are within the privacy limits.",
    },
    "unlearning": {
        "pass": "In these tests, this version behaves like a model trained without the records.",
        "fail": "This version does not behave like a model trained without the records.",
        "inconclusive": "The tests cannot tell whether this version has forgotten the records.",
    },
}
OUTCOMES = {
    "fixed": "This new version passed a confirming audit, and can take the place of {}.",
    "not_needed": "This version needs no fix.",
    "too_costly": "No new version was registered: a model that passes would cost too much.",
    "not_found": "No new version was registered: none was found that passes.",
}
UNEXAMINED = {
    "answers": "Only the attack on the files was run.",
    "files": "Someone who has the files may learn more than this report shows.",
}
CAN_ASK = "Whoever has the files can also ask the model, so they fare no better than its answers."


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("privaudit.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, statuses=wording.STATUSES, gauge=_gauge)
    environment.filters.update(fact=_fact, heading=_heading)
    return environment


def render_index(scan: Scan) -> str:
    return _environment().get_template("index.html").render(scan=scan, trend=_trend)


def _trend(rows: list[ScanRow]) -> list[dict[str, Any]]:
    """Each version's AUC and interval, in per cent of a plot's width and height."""
    found = {place: row.auc for place, row in enumerate(rows) if row.auc is not None}
    top = max([0.7, *(one.high or 0 for one in found.values())]) + 0.02
    points = []
    for place, auc in found.items():
        marks = auc.model_dump(exclude_none=True)
        heights = {name: round(100 * (top - at) / (top - 0.42), 1) for name, at in marks.items()}
        points.append(
            {"row": rows[place], "x": round(100 * (place + 0.5) / len(rows), 2)} | heights
        )
    return points


def render_texts(groups: dict[str, list[str]]) -> str:
    return _environment().get_template("texts.html").render(groups=groups)


def draw_chart(exhibit: Exhibit, prefix: str) -> str:
    from privaudit.reports.charts import svg  # it loads matplotlib

    return svg(exhibit, prefix)


def render(result: Result, svg: Draw = draw_chart) -> str:
    environment = _environment()
    numbers = count(1)

    def chart(exhibit: Exhibit) -> Markup:
        return Markup(svg(exhibit, f"chart{next(numbers)}"))

    environment.globals.update(chart=chart)
    if result.erasure is not None:
        return environment.get_template("erasure.html").render(result=result)
    return environment.get_template("report.html").render(
        result=result,
        title=TITLES[result.kind],
        headline=_headline(result),
        beside=_beside(result),
        # The first screen says all there is of a finding with no say and no figures.
        shown=[one for one in result.worst_first if one.metrics or not one.advisory],
        facts=[_own_facts(one, result) for one in result.findings],
    )


def _beside(result: Result) -> dict[str, Any] | None:
    """An audit's verdict that does not decide."""
    if result.decided_by is None:
        return None
    release: Release = "files" if result.decided_by == "answers" else "answers"
    if (verdict := result.verdicts[release]) is None:
        return {"release": release, "verdict": None, "reason": UNEXAMINED[release], "exposed": None}
    worst = result.findings_for(release)[0]
    is_own = release == "answers" or worst is result.files_finding
    is_shown = is_own and verdict == "fail" and worst.groups
    return {
        "release": release,
        "verdict": verdict,
        "reason": worst.reason if is_own else CAN_ASK,
        "exposed": wording.who_is_exposed(result, release) if is_shown else None,
    }


def _own_facts(finding: Finding, result: Result) -> dict[str, Setting]:
    """Its facts. Of the files', neither what another finding has too nor what a table shows."""
    if finding is not result.files_finding:
        return finding.facts
    said = {fact for one in result.findings if one is not finding for fact in one.facts.items()}
    return {
        name: value
        for name, value in finding.facts.items()
        if (name, value) not in said and not name.startswith(tuple(finding.metrics))
    }


def _headline(result: Result) -> str:
    if result.fix is not None:
        return OUTCOMES[result.fix.outcome].format(wording.model_name(result.fix.original))
    if result.unlearning is None or len(attempts := result.unlearning.attempts) == 1:
        return HEADLINES[result.decided_by or result.kind][result.verdict]
    passed = sum(attempt.verdict == "pass" for attempt in attempts)
    return f"{passed} of {len(attempts)} versions behave like a model trained without the records."


def _gauge(metric: str, estimate: Estimate) -> dict[str, float]:
    """Where the interval, the estimate and the limit stand on a bar, in per cent of its width."""
    marks = estimate.model_dump(exclude_none=True)
    start = min(0.45 if "auc" in metric and "gain" not in metric else 0.0, *marks.values())
    span = 1.15 * (max(marks.values()) - start) or 1.0
    return {name: round(100 * (value - start) / span, 1) for name, value in marks.items()}


def _fact(value: Setting) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _heading(key: str) -> str:
    return key[0].upper() + key[1:].replace("_", " ") if "_" in key or key == "references" else key
