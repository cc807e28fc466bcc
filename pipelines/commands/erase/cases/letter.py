"""The paragraph for the person. It claims what was checked, and says what is only declared."""

from collections.abc import Iterator

from privaudit.audit.schema.result import Finding
from privaudit.audit.schema.wording import count, day
from privaudit.pipelines.commands.erase.cases.case import Case


def letter(case: Case, findings: list[Finding]) -> str:
    received = f"We received your request on {day(case.received)}."
    done = (*_found(case), *_removed(case, findings))
    return " ".join((received, *done, *_unsure(case), *_copies(case), _reach(case)))


def _found(case: Case) -> Iterator[str]:
    if case.matched_records:
        yield (
            f"We found {count(case.matched_records, 'record')} about you among those on which we "
            "trained a machine-learning model."
        )
    elif any(one.standing == "clean" for one in case.others) and not case.questions:
        yield (
            "We found no record about you among those on which the models that we could check "
            "were trained."
        )


def _unsure(case: Case) -> Iterator[str]:
    unsure = case.unknown or case.weights or any(one.kind == "model" for one in case.copies)
    if case.questions:
        further = "further" if case.matched_records else "some"
        yield f"We are still checking whether {further} records are about you."
    elif unsure and not case.matched_records:
        yield "For some models we cannot tell whether they were trained on records about you."


def _removed(case: Case, findings: list[Finding]) -> Iterator[str]:
    made = case.replacements
    if case.to_replace:
        yield "We have not yet removed them from the model."
    elif any(one.declared for one in made):
        yield "Those who train the model state that its new version was trained without them."
    elif made and all(one.exact for one in made):
        latest = max(one.made for one in made)
        yield f"A version of the model has been trained without them, on {day(latest)}."
    elif made:
        shown = any(f.check == "unlearning" and f.status == "pass" for f in findings)
        yield "We altered the model to take out their influence, without training it again."
        yield (
            "Our tests no longer detect them in it."
            if shown
            else "Our tests cannot confirm that this worked."
        )


def _copies(case: Case) -> Iterator[str]:
    states = {copy.state for copy in case.copies if not copy.is_unknown}
    if case.state == "closed":
        yield from _gone(case)
    elif "in_service" in states:
        yield "An earlier version is still in use, and copies of the records remain."
    elif states:
        yield "Some of our files still hold records about you, which are to be deleted."
    if any(copy.is_unknown for copy in case.copies):
        yield "We have not yet been able to check some files."
    if case.unknown or any(one.standing == "holds" for one in case.others):
        yield "Some other models or versions are still to be dealt with."


def _gone(case: Case) -> Iterator[str]:
    declared = [copy.kind for copy in case.destroyed if copy.state == "declared_gone"]
    checked = {copy.kind for copy in case.destroyed}.difference(declared)
    done = {
        "weights": "we had destroyed the earlier versions that we found",
        "source": "the records were gone from our training files",
    }
    if said := [words for kind, words in done.items() if kind in checked]:
        yield f"By {day(case.closed_on)} {', and '.join(said)}."
    if declared:
        yield (
            f"For {count(len(declared), 'copy', 'copies')} we rely on a statement of our staff "
            "that the records are gone, which our search has not confirmed."
        )


def _reach(case: Case) -> str:
    covered = ["those models"]
    covered += ["their training files"] * bool(case.sources)
    if case.searched is not None and case.searched.runs:
        covered.append("the files that were logged when they were trained")
    *first, last = covered
    listed = f"{', '.join(first)} and {last}" if first else last
    return f"This covers {listed}, and not our backups or other systems."
