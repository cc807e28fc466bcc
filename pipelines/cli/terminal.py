"""Progress bars and summaries. Users' text is printed as text: no markup, no control codes."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from privaudit.audit.schema.errors import without_credentials

if TYPE_CHECKING:
    from privaudit.audit.compute import progress
    from privaudit.audit.schema.fix import FixTrial
    from privaudit.audit.schema.result import Verdict
    from privaudit.audit.schema.scan import Scan
    from privaudit.audit.schema.settings import Release
    from privaudit.pipelines.commands.gate.promote import Promotion
    from privaudit.pipelines.commands.train.command import Trained
    from privaudit.pipelines.output.audited import Audited

COLOURS = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
QUIET_SECONDS = 30


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    Console(stderr=error, markup=False, highlight=False, emoji=False, soft_wrap=True).print(
        _printable(without_credentials(text) if error else text), style=style
    )


def show_notes(notes: Sequence[str], indent: str = "  ") -> None:
    for note in notes:
        say(f"{indent}Note: {note}", "yellow")


def show_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    Console(width=1000).print(table)  # a cell that is wrapped or cut cannot be searched for


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


@contextmanager
def progress_bars() -> Iterator["progress.Progress"]:
    """Bars in a terminal; in a log, a line as each step starts."""
    console, tasks = Console(stderr=True), dict[str, TaskID]()
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def update(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
                if not console.is_terminal:
                    say(f"{step} …", error=True)
            bars.update(tasks[step], completed=done, total=total)

        yield update


def show_training(trained: "Trained") -> None:
    say(f"Registered {trained.version}.", "bold")
    shown = [
        f"{name.replace('_', ' ')} {trained.figures[name]:.3f}"
        for name in ("accuracy", "f1_macro", "r2", "perplexity", "loss")
        if name in trained.figures
    ]
    say(f"  On {trained.measured_on}: {', '.join(shown)}")
    show_notes(trained.notes)


def show_verdicts(
    verdicts: Mapping["Release", "Verdict | None"], decided_by: "Release | None"
) -> None:
    from privaudit.audit.schema import wording

    for release, verdict in verdicts.items() if decided_by else ():
        say(f"  {wording.verdict_line(release, verdict, decided_by)}", COLOURS.get(str(verdict)))


def show_audit(audited: "Audited") -> None:
    from privaudit.audit.schema import wording

    result = audited.result
    say(f"{result.verdict.upper()}: {wording.model_name(result.model)}", COLOURS[result.verdict])
    show_verdicts(result.verdicts, result.decided_by)
    for finding in result.worst_first:
        role = f" ({wording.NO_SAY})" if finding.advisory else ""
        say(f"  {finding.title}{role}, {finding.status.replace('_', ' ')}: {finding.reason}")
        for name, estimate in finding.metrics.items():
            limit = (
                "" if estimate.limit is None else f", limit {wording.figure(name, estimate.limit)}"
            )
            say(f"    {wording.metric_name(name)}: {wording.with_interval(name, estimate)}{limit}")
        if finding.advisory and finding.metrics:
            show_notes(finding.warnings, indent="    ")
    show_notes(result.warnings)
    say(f"  Next: {wording.next_action(result)}")
    if step := wording.step_for_files(result):
        say(f"  For the files: {step}")
    cost = result.cost
    say(
        f"  Took {cost.seconds:.0f} s; references: {cost.references_trained} trained, "
        f"{cost.references_reused} reused.",
        "dim",
    )
    for title, texts in audited.texts.items():
        say(f"\n{title}", "bold")
        for number, text in enumerate(texts, 1):
            say(f"{number:3}. {' '.join(text.split())}")
    for path in audited.private_files:
        say(f"Private, since it shows single records: {path}")
    say(f"Report: {audited.report}")


def trial_reporter() -> Callable[["FixTrial", "FixTrial | None", str], None]:
    """Says each time that the best trial so far is another, and now and then that it is not."""
    from privaudit.audit.schema import wording

    shown: object = None
    last = time.monotonic()

    def report(trial: "FixTrial", best: "FixTrial | None", measure: str) -> None:
        nonlocal shown, last
        if (best and best.number) == shown and time.monotonic() < last + QUIET_SECONDS:
            return
        shown, last, said = best and best.number, time.monotonic(), "none is safe enough yet"
        if best is not None:
            own = best.figures.get("model_file") or best.figures["membership"]
            name = "tpr_at_fpr_0.01" if "tpr_at_fpr_0.01" in own else "auc"
            quality = f"{wording.measure_name(measure)} {best.quality:.4f}"
            said = f"trial {best.number}, with {quality}"
            if name in own:  # a few texts are too few for either
                said += f". {wording.metric_name(name)}: {wording.figure(name, own[name])}"
        say(f"  After trial {trial.number}. Best so far: {said}.", error=True)

    return report


def show_fix(done: "Audited") -> None:
    from privaudit.audit.schema import wording

    fix = done.result.fix
    assert fix is not None
    said = {
        "fixed": f"Registered {wording.model_name(done.result.model)}.",
        "not_needed": f"Nothing to fix in {wording.model_name(fix.original)}.",
    }.get(fix.outcome, "Nothing was registered.")
    say(f"{said} {fix.reason}", "bold" if fix.is_done else COLOURS["fail"])
    show_notes(fix.warnings)
    if fix.outcome == "too_costly" and fix.repairs:
        say("  In that model:")
    for sentence in fix.repairs:
        say(f"  {sentence}")
    if fix.lines:
        say("  For your training code:")
    for line in fix.lines:
        say(f"    {line}", "cyan")
    show_audit(done)


def show_scan(scan: "Scan", index: Path) -> None:
    words, counts = {"not_tested": "not audited"}, Counter[str]()
    files = Counter(row.files_verdict or "not examined" for row in scan.rows)
    for row in scan.rows:
        status = words.get(row.status, row.status)
        counts[status] += 1
        if row.is_new or row.status != "pass" or row.files_verdict == "fail":
            say(f"{status.upper()}: {row.name}, version {row.version}", COLOURS.get(row.status))
            show_verdicts(row.verdicts, row.decided_by)
            say(f"  {row.reason}")
    listed = ", ".join(f"{number} {status}" for status, number in counts.items())
    say(f"Versions: {listed}. Audited now: {sum(row.is_new for row in scan.rows)}.", "bold")
    say(f"For their files: {', '.join(f'{n} {word}' for word, n in files.items())}.")
    if scan.cases:
        say(f"Open erasure cases: {len(scan.cases)}.", "yellow")
    show_notes(scan.notes, indent="")
    say(f"Index: {index}")


def show_unlearning(done: "Audited") -> None:
    from privaudit.audit.schema import wording

    if done.result.unlearning is not None:
        say(wording.unlearning(done.result.unlearning), "bold")
    for exhibit in done.result.exhibits:
        if exhibit.type == "table":
            show_table(exhibit.columns, exhibit.rows)
    show_audit(done)


def show_promotion(promotion: "Promotion", alias: str) -> None:
    if not promotion.moved:
        say(f"Refused: the alias {alias} was not moved to {promotion.version}.", "bold red")
    else:
        accepted = ", with this risk accepted and recorded:" if promotion.objections else "."
        say(
            f"Promoted: the alias {alias} now points to {promotion.version}{accepted}", "bold green"
        )
    show_verdicts(promotion.verdicts, promotion.decided_by)
    for objection in promotion.objections:
        say(f"  {objection}")
    show_notes(promotion.notes)
