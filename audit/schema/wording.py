"""How metrics and figures are put into words, in every view of a result."""

import shlex
from collections.abc import Sequence
from datetime import date

from privaudit.audit.schema.check import Metric, Unit
from privaudit.audit.schema.erasure import Listed
from privaudit.audit.schema.result import (
    Estimate,
    Finding,
    GroupResult,
    ModelInfo,
    Result,
    Unlearning,
    Verdict,
    most_exposed,
)
from privaudit.audit.schema.settings import Release
from privaudit.audit.schema.tables import CHECKS

# A word and a symbol, so that colour is never the only sign.
STATUSES = {
    "pass": ("Pass", "✓"),
    "fail": ("Fail", "✕"),
    "inconclusive": ("Inconclusive", "?"),
    "info": ("Measured", "i"),
    "not_tested": ("Not tested", "–"),
    "error": ("Error", "!"),
}
UNEXAMINED, NO_SAY = "Not examined", "no say in the verdict"
SKILLS = {"accuracy": "Accuracy", "r2": "R²", "perplexity": "Perplexity"}


def _declared(metric: str) -> Metric:
    found = (check.metrics[metric] for check in CHECKS.values() if metric in check.metrics)
    return next(found, Metric(metric.replace("_", " ").capitalize()))


def metric_name(metric: str) -> str:
    return _declared(metric).title


def measure_name(scorer: str) -> str:
    names = {"roc_auc": "ROC AUC", "r2": "R²", "brier_score": "Brier score"}
    names["log_likelihood"] = "log-likelihood per token"
    return names.get(scorer, scorer.replace("_", " "))


def figure(metric: str, value: float) -> str:
    if (unit := _declared(metric).unit) is not Unit.SHARE:
        return format(value, unit.value)
    return f"{value:z.2%}" if 0 < abs(value) < 0.01 else f"{value:.1%}"


def interval(metric: str, estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return ""
    return f"{figure(metric, estimate.low)} to {figure(metric, estimate.high)}"


def with_interval(metric: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return "too few records"
    bounds = interval(metric, estimate)
    return figure(metric, estimate.value) + (f" ({bounds})" if bounds else "")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def model_name(model: ModelInfo) -> str:
    return model.name if model.version is None else f"{model.name}, version {model.version}"


def group_name(group: GroupResult) -> str:
    kind = group.by if group.by == "class" else f"{group.by} group"
    return f"{kind} “{group.name}”"


def verdict_line(release: Release, verdict: Verdict | None, decided_by: Release | None) -> str:
    role = "This decides." if release == decided_by else ""
    return f"For its {release}: {verdict or UNEXAMINED.lower()}. {role}".strip()


def who_is_exposed(result: Result, release: Release = "answers") -> str | None:
    """The class or group that is shown to be most at risk to that attacker."""
    files = result.files_finding
    findings: Sequence[Finding] = [one for one in result.findings if one is not files]
    if release == "files" and files is not None and files.groups:
        findings = [files]
    groups = [group for finding in findings for group in finding.groups]
    if (worst := most_exposed([one for one in groups if one.standing] or groups)) is None:
        return None
    if ((auc := worst.metrics["auc"]).low or 0) <= 0.5:
        return "none of the groups that could be tested stands clearly above chance."
    return (
        f"the {group_name(worst)}, with {count(worst.members, 'member')}. Shown one of them and "
        f"one outsider, an attacker picks the right one {round(100 * auc.value)} times in 100."
    )


def day(when: date | None) -> str:
    return "–" if when is None else f"{when.day} {when:%B %Y}"


def listed_name(one: Listed) -> str:
    return f"{one.name} version {one.version}" if one.version else f"{one.name}, unregistered"


def erasure(result: Result) -> str:
    """Where a case stands, in a sentence."""
    case = result.erasure
    assert case is not None
    left = count(len(case.copies), "copy remains", "copies remain")
    if case.state == "no_match":
        return "No model that was searched was trained on a record with these ids."
    if case.state == "closed":
        if declared := sum(copy.state == "declared_gone" for copy in case.destroyed):
            word = count(declared, "copy is", "copies are")
            return f"No listed copy is left, but {word} gone only on the operator's word."
        return "The versions that held the records are destroyed, and no inspected copy remains."
    if result.verdict == "fail":
        return f"The replacement failed its test, so the records are not removed. {left}."
    if not case.affected_versions and case.unknown_versions:
        return "It is unknown whether a model holds the records."
    if not case.replacements:
        return f"The records have been found. {left}."
    return f"A replacement has been made. {left}."


def unlearning(done: Unlearning) -> str:
    """What was taken out of which model, and how."""
    first, *others = done.attempts
    what = " or ".join(dict.fromkeys(attempt.deletion for attempt in done.attempts))
    how = f"the {'exact' if first.exact else 'approximate'} method {first.method}"
    how = "several methods" if others else how if first.method else "a method that is not recorded"
    return f"From {model_name(done.original)}, without {what}, by {how}."


def next_action(result: Result) -> str:
    if result.fix is not None and result.fix.outcome == "not_needed":
        return "Nothing was registered or recorded. Audit this version, and then promote it."
    if result.fix is not None and not result.fix.is_done:
        return result.fix.next_step
    if result.unlearning is not None and len(attempts := result.unlearning.attempts) > 1:
        if passed := [one.model.version for one in attempts if one.verdict == "pass"]:
            return f"Audit one of the versions that passed: {', '.join(map(str, passed))}."
        return "No version passed. Rely on an exact method, whose evidence is the lineage."
    if result.verdict != "pass":
        step = result.decisive.next_step or (
            "These checks have no limit, so they decide nothing. For a verdict, leave out --checks."
        )
        if result.decisive is result.files_finding and result.answers_verdict is not None:
            return f"{step} For its answers alone, the verdict is {result.answers_verdict}."
        return step
    keep = {
        "fail": "Do not hand out or share its files: they fail. ",
        "inconclusive": "Do not hand out its files: they have not passed. ",
    }.get(str(result.files_verdict), "")
    if result.kind == "audit" and (missing := result.left_out(result.policy)):
        return f"{keep}A release also needs the policy's other checks: {', '.join(missing)}."
    if result.model.version is None:
        return f"{keep}Keep this report with the model, and audit again whenever it is retrained."
    uri = shlex.quote(f"models:/{result.model.name}/{result.model.version}")
    if result.kind == "unlearning":
        return f"Audit this version before it is released: privaudit audit {uri}"
    promote = f"privaudit promote {uri} --alias production"
    if result.decided_by == "files":
        return f"This version may be released, with its files: {promote} --release files"
    return f"{keep}{'Its answers' if keep else 'This version'} may be released: {promote}"


def step_for_files(result: Result) -> str | None:
    """What the attack on the files calls for, if it measured them and is not the next action."""
    files = result.files_finding
    return files.next_step if files and files.metrics and files is not result.decisive else None


def look_again(reference: str, versions: Sequence[str]) -> str:
    return (
        f"There is something to look at in case {reference}. Registered since it was closed, and "
        f"not shown to be free of the records: {', '.join(versions)}. Run: privaudit purge --case "
        f"{shlex.quote(reference)}"
    )


def against_limit(metric: str, estimate: Estimate) -> str:
    """How a figure stands to its limit, as the end of a sentence."""
    if estimate.limit is None:
        return "and the policy sets no limit"
    sides = {"fail": "above", "pass": "within"}
    side = sides.get(estimate.status, "which may be on either side of")
    return f"{side} the limit of {figure(metric, estimate.limit)}"
