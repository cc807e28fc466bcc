"""The commands for erasure requests."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.cli import terminal, terminal_cases
from privaudit.pipelines.cli.options import (
    DATA,
    OUTPUT,
    Classes,
    Device,
    Drop,
    ExitZero,
    Graph,
    Id,
    JobFile,
    Label,
    Members,
    ModelUri,
    NonMembers,
    Out,
    PolicyFile,
    Ray,
    RecipeSpec,
    Seed,
    Subject,
    TaskName,
    Text,
    Workers,
    flag,
    option,
)
from privaudit.pipelines.cli.session import EXIT_CODES, REFUSED, using_mlflow
from privaudit.pipelines.cli.unlearning import Parameters, Retrained, job_of
from privaudit.pipelines.registry.needs import Need

if TYPE_CHECKING:
    from privaudit.pipelines.commands.erase.upkeep import Change

app = typer.Typer()
cases = typer.Typer(
    help="Show the open erasure cases by due date, and record what was done about them."
)
REQUEST, HOW = "The request", "The replacement"
Reference = Annotated[str, Option("--case", help="The case's reference.", metavar="REF")]
On = Annotated[str | None, Option(help="The day. Default: today.", metavar="YYYY-MM-DD")]
Pdf = Annotated[bool, flag("--pdf", "Also write the report as PDF.", OUTPUT)]
Holidays = Annotated[
    str | None,
    option("Public holidays: a file of dates, or dates with commas.", REQUEST, "FILE|DATE,…"),
]


@app.command()
def erase(
    context: typer.Context,
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="The registered model, or the version of it to replace."),
    ] = None,
    ids: Annotated[
        Path | None,
        option("One id on each line: the subject's if there is a subject column.", REQUEST, "FILE"),
    ] = None,
    case: Annotated[
        str | None,
        option("Your reference for the request. It must not name the person.", REQUEST, "REF"),
    ] = None,
    received: Annotated[
        str | None, option("The day on which it arrived.", REQUEST, "YYYY-MM-DD")
    ] = None,
    holidays: Holidays = None,
    every: Annotated[bool, flag("--all", "Every registered model.", REQUEST)] = False,
    open_only: Annotated[
        bool, flag("--open-only", "Record the request, and retrain later.", REQUEST)
    ] = False,
    pending: Annotated[
        bool, flag("--pending", "Work all recorded requests, with one retraining.", REQUEST)
    ] = False,
    method: Annotated[
        str | None, option("Default: sisa for a model in shards, or else retrain.", HOW, "NAME")
    ] = None,
    param: Parameters = None,
    replacement: Annotated[
        str | None, option("A version that you retrained yourself.", HOW, "MODEL")
    ] = None,
    members: Members = None,
    non_members: NonMembers = None,
    graph: Graph = None,
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    text: Text = None,
    drop: Drop = None,
    classes: Classes = None,
    task: TaskName = None,
    references: Retrained = None,
    policy: PolicyFile = None,
    out: Out = None,
    pdf: Pdf = False,
    exit_zero: ExitZero = False,
    recipe: RecipeSpec = None,
    job: JobFile = None,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Work an erasure request: find the records, replace the model, and write the evidence."""
    asked = {"model": name, "ids": ids, "case": case, "received": received, "holidays": holidays}
    asked |= {"method": method, "replacement": replacement}
    flags = {"all": every, "open_only": open_only, "pending": pending, "pdf": pdf}
    with using_mlflow(), terminal.progress_bars() as progress:
        from privaudit.pipelines.commands.erase import command

        merged = job_of(context, erase=asked | {key: True for key, given in flags.items() if given})
        issued, problems = command.erase(merged, progress)
    for one in issued:
        terminal_cases.show_case(one)
    if not issued:
        terminal.say("No case is waiting to be worked.")
    if problems:
        raise InputError(*problems)
    matched = all(one.result.erasure and one.result.erasure.matched_records for one in issued)
    verdicts = {one.result.verdict for one in issued}
    if exit_zero or (merged.erase.open_only and matched):
        return
    raise typer.Exit(next((EXIT_CODES[v] for v in ("fail", "inconclusive") if v in verdicts), 0))


@app.command()
def purge(
    case: Reference,
    copies: Annotated[
        list[str] | None,
        Argument(
            metavar="[COPY]...",
            help="With --declare-gone: the copies, by the labels or paths that purge lists.",
        ),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Destroy them. It cannot be undone.")] = False,
    declare_gone: Annotated[
        bool,
        Option(
            "--declare-gone",
            help="Declare that the named copies, which purge cannot check, are gone or free of "
            "the records.",
        ),
    ] = False,
    out: Out = None,
    pdf: Pdf = False,
) -> None:
    """List every remaining copy of a case's records, and with --yes destroy those that are ours."""
    with using_mlflow():
        from privaudit.pipelines.commands.erase import purge

        purged = purge.purge(
            case, yes=yes, declare_gone=declare_gone, named=copies or [], out=out, pdf=pdf
        )
    terminal_cases.show_purge(purged, yes=yes)
    if yes and purged.is_refused:
        raise typer.Exit(REFUSED)


@app.command()
def lineage(
    context: typer.Context,
    model: ModelUri,
    members: Members = None,
    non_members: NonMembers = None,
    graph: Graph = None,
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    text: Text = None,
    drop: Drop = None,
    classes: Classes = None,
    task: TaskName = None,
    parent: Annotated[
        str | None, option("The version that it was fine-tuned from.", DATA, "MODEL")
    ] = None,
    job: JobFile = None,
    device: Device = None,
) -> None:
    """Declare what a version from elsewhere was trained on, so that people can be found in it."""
    with using_mlflow(Need.REGISTRY), terminal.progress_bars() as progress:
        from privaudit.pipelines.commands.erase.declare import declare

        version, found = declare(model, job_of(context), parent, progress)
    terminal.say(f"{version} now has a declared lineage of {len(found.held):,} records.", "bold")
    if (columns := found.manifest.columns).id is None and columns.subject is None:
        terminal.say("  Note: Nobody can be found in it by id. Give --id or --subject.", "yellow")


@cases.callback(invoke_without_command=True)
def _list(
    context: typer.Context,
    every: Annotated[bool, Option("--all", help="Also the closed ones.")] = False,
    holidays: Holidays = None,
) -> None:
    if context.invoked_subcommand is None:
        with using_mlflow():
            from privaudit.pipelines.commands.erase.upkeep import rows

            terminal_cases.show_cases(rows(holidays), every=every)


@cases.command()
def extend(
    case: Reference,
    reason: Annotated[str, Option(help="What the person was told.", metavar="TEXT")],
    on: On = None,
    out: Out = None,
    pdf: Pdf = False,
) -> None:
    """Record that the person was told, within the first month, of two more."""
    _update(case, "extended", lambda module: module.extension(reason, on), out, pdf)


@cases.command()
def answer(case: Reference, on: On = None, out: Out = None, pdf: Pdf = False) -> None:
    """Record that the person has been answered."""
    _update(case, "answered", lambda module: module.answer(on), out, pdf)


@cases.command()
def decide(
    case: Reference,
    same: Annotated[
        list[str] | None,
        Option(help="A spelling's label, or a model, that is the person's.", metavar="NAME|all"),
    ] = None,
    other: Annotated[
        list[str] | None, Option(help="One that is not. Both may repeat.", metavar="NAME|all")
    ] = None,
    out: Out = None,
    pdf: Pdf = False,
) -> None:
    """Show which matches may be someone else's, and record whether they are the person's."""
    with using_mlflow():
        from privaudit.pipelines.commands.erase import decide

        issued, undecided = decide.decide(case, same or [], other or [], out, pdf)
    terminal_cases.show_case(issued)
    for line in undecided.places():
        terminal.say(line)


@cases.command()
def sign(
    case: Reference,
    by: Annotated[str, Option(help="Who has read the evidence.", metavar="NAME")],
    out: Out = None,
    pdf: Pdf = False,
) -> None:
    """Record the sign-off."""
    _update(case, "signed off", lambda module: module.sign_off(by), out, pdf)


@cases.command()
def report(case: Reference, out: Out = None, pdf: Pdf = False) -> None:
    """Write a case's report as things stand now."""
    _update(case, "", lambda module: lambda case, key: {}, out, pdf)


@cases.command()
def check(
    result: Annotated[
        Path | None, Option(help="Also check that this result is as it was issued.", metavar="FILE")
    ] = None,
) -> None:
    """Show each case's history, and any tampering with it."""
    with using_mlflow():
        from privaudit.pipelines.commands.erase import upkeep as module

        whole, problems = module.check(result)
    terminal_cases.show_histories(whole, problems)
    raise typer.Exit(REFUSED if problems else 0)


def _update(
    case: str, what: str, change: Callable[[Any], "Change"], out: Path | None, pdf: bool
) -> None:
    with using_mlflow():
        from privaudit.pipelines.commands.erase import upkeep as module

        terminal_cases.show_case(module.update(case, what, change(module), out, pdf))
