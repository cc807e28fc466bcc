"""Verdicts for a CI system: a Markdown summary, and JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from privaudit.audit.schema.result import Status
from privaudit.audit.schema.scan import FindingSummary, ScanRow
from privaudit.audit.schema.wording import NO_SAY, STATUSES, UNEXAMINED, metric_name, with_interval

# What decides nothing is skipped. What leaves the verdict open must not look green.
ELEMENTS = {"fail": "failure", "inconclusive": "failure", "not_tested": "failure", "error": "error"}
COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def markdown(rows: Sequence[ScanRow]) -> str:
    lines = ["## Privacy audit", "", "| Model | Check | Status | Why |", "|---|---|---|---|"]
    for row in rows:
        whose = f", for its {row.decided_by}" if row.decided_by else ""
        parts: list[tuple[str, Status | None, str]] = [
            (f"**Verdict{whose}**", row.status, row.reason)
        ]
        for release, verdict in row.verdicts.items():
            if row.decided_by not in (None, release):
                parts.append((f"For its {release}", verdict, f"The {row.decided_by} decide."))
        for one in row.lines if len(rows) == 1 else ():
            parts.append((_text(one.title) + f" ({NO_SAY})" * one.advisory, one.status, one.reason))
        for check, status, reason in parts:
            word, sign = STATUSES[status] if status else (UNEXAMINED, "–")
            lines.append(f"| {_text(_name(row))} | {check} | {sign} {word} | {_text(reason)} |")
    return "\n".join([*lines, ""])


def junit(rows: Sequence[ScanRow]) -> str:
    root = ElementTree.Element("testsuites", name="privaudit")
    for row in rows:
        suite = ElementTree.SubElement(root, "testsuite", name=(name := _plain(_name(row))))
        checks: list[FindingSummary | ScanRow] = [*row.lines]
        if row.status != "pass" and not any(map(_element, row.lines)):
            checks.append(row)  # no check is to blame, and still it did not pass
        for one in checks:
            title = one.check if isinstance(one, FindingSummary) else "verdict"
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
            if tag := _element(one) or ("skipped" if one.status in ELEMENTS else None):
                ElementTree.SubElement(case, tag, message=_plain(one.reason), type=one.status)
            if metrics := getattr(one, "metrics", {}):
                ElementTree.SubElement(case, "system-out").text = "\n".join(
                    f"{metric_name(metric)}: {with_interval(metric, found)}"
                    for metric, found in metrics.items()
                )
    for part in (root, *root):
        part.attrib |= {name: str(len(part.findall(f".//{tag}"))) for name, tag in COUNTS.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode()  # type: ignore[no-any-return]


def _element(one: FindingSummary | ScanRow) -> str | None:
    has_no_say = isinstance(one, FindingSummary) and (one.optional or one.advisory)
    return None if has_no_say else ELEMENTS.get(one.status)


def _name(row: ScanRow) -> str:
    return row.name if row.version is None else f"{row.name} version {row.version}"


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _text(text: str) -> str:
    """Escape users' text, so that it makes no tag, link, mention or new cell."""
    return re.sub(
        r"[\\`*_\[\]<>|&~!#@$:]|(?<=www)\.", lambda sign: f"&#{ord(sign[0])};", _plain(text)
    )
