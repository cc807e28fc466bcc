"""The commands of the release gate, and those that only render."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import ModelUri, with_options
from privaudit.pipelines.cli.session import BROKE, EXIT_CODES, REFUSED, session
from privaudit.pipelines.config.policies import read_policy
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.registry.needs import ServerNeed

app = typer.Typer()
INDEX = Path("privaudit-scan")


@app.command()
@with_options("scan")
def scan(
    request: Request,
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME…]", help="Default: every model.")
    ] = None,
    jobs: Annotated[
        Path | None,
        Option(help="Lines of NAME or NAME/VERSION, a colon, and its job file.", metavar="FILE"),
    ] = None,
    out: Annotated[Path, Option(help="Where to write the index.", metavar="DIR")] = INDEX,
) -> None:
    """Audit every version that has no current audit, and write an index page."""
    with session(ServerNeed.REGISTRY) as workspace:
        from privaudit.pipelines.commands import scan as command
        from privaudit.pipelines.output.files import write_for_ci

        found = command.scan(names or [], jobs, request, out, workspace)
    terminal.show_scan(found, out / command.INDEX)
    write_for_ci(found.rows, request.summary, request.junit)
    statuses = {row.status for row in found.rows}
    if "error" in statuses:
        raise typer.Exit(BROKE)
    if not request.exit_zero and "fail" in statuses:
        raise typer.Exit(EXIT_CODES["fail"])
    undecided = "not_tested" in statuses or (not request.exit_zero and "inconclusive" in statuses)
    raise typer.Exit(EXIT_CODES["inconclusive"] if undecided else 0)


@app.command()
@with_options("promote")
def promote(
    request: Request,
    model: ModelUri,
    alias: Annotated[str, Option(help="The alias to point at this version.", metavar="NAME")],
    accept_risk: Annotated[
        str | None,
        Option(help="Promote in spite of the audit. The reason is recorded.", metavar="REASON"),
    ] = None,
) -> None:
    """Move an alias to a version, if it passed and no audit of its weights stands against it."""
    policy = read_policy(request.job.policy)
    with session(ServerNeed.REGISTRY) as workspace:
        from privaudit.pipelines.commands.gate import promote as command

        release = request.job.audit.release
        outcome = command.promote(model, alias, policy, workspace, accept_risk, release)
    terminal.show_promotion(outcome, alias)
    raise typer.Exit(0 if outcome.moved else REFUSED)


@app.command()
def withdraw(
    model: ModelUri,
    reason: Annotated[str, Option(help="Why the audit was wrong. It is recorded.", metavar="TEXT")],
    audit: Annotated[
        str | None,
        Option(help="Its run's id. Default: the only one that did not pass.", metavar="RUN_ID"),
    ] = None,
) -> None:
    """Withdraw an audit or a verification that was wrong, so that the gate no longer weighs it."""
    with session(ServerNeed.REGISTRY) as workspace:
        from privaudit.pipelines.commands.gate import withdraw as command

        version, run_id = command.withdraw(model, audit, reason, workspace)
    terminal.say(f"Withdrawn: the run {run_id} no longer counts for {version}.", "bold")
    terminal.say("  Its result stays on record, with your reason.")


@app.command()
@with_options("report")
def report(
    request: Request,
    result: Annotated[Path, Argument(metavar="RESULT.json", help="The result of an audit.")],
    out: Annotated[Path | None, Option(help="Default: the result's folder.", metavar="DIR")] = None,
) -> None:
    """Render a stored result again."""
    from privaudit.audit.schema.scan import ScanRow
    from privaudit.pipelines.data.readers.results import read_result
    from privaudit.pipelines.output import files

    stored = read_result(result)
    terminal.say(f"Report: {files.write_report(stored, files.output_folder(out or result.parent))}")
    files.write_for_ci([ScanRow.of(stored)], request.summary, request.junit)


@app.command()
def schema(name: Annotated[str, Argument(metavar="job|policy|result")]) -> None:
    """Print the JSON Schema of a job file, a policy file or a result."""
    from privaudit.pipelines.config.schemas import schema_of

    typer.echo(schema_of(name))
