"""The commands of the release gate, and those that only render."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import (
    ATTACKS,
    DATA,
    OUTPUT,
    Device,
    ExitZero,
    JobFile,
    Junit,
    ModelUri,
    PolicyFile,
    Ray,
    Seed,
    Summary,
    Workers,
    listed,
    option,
    running_options,
)
from privaudit.pipelines.cli.session import BROKE, EXIT_CODES, REFUSED, using_mlflow
from privaudit.pipelines.registry.needs import Need

app = typer.Typer()


@app.command()
def scan(
    context: typer.Context,
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME…]", help="Default: every model.")
    ] = None,
    jobs: Annotated[
        Path | None,
        option("Lines of NAME or NAME/VERSION, a colon, and its job file.", DATA, "FILE"),
    ] = None,
    checks: Annotated[str | None, option("Default: the policy's.", ATTACKS, "NAME,…|all")] = None,
    policy: PolicyFile = None,
    out: Annotated[Path, option("Default: privaudit-scan.", OUTPUT, "DIR")] = Path(
        "privaudit-scan"
    ),
    summary: Summary = None,
    junit: Junit = None,
    exit_zero: ExitZero = False,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Audit every version that has no current audit, and write an index page."""
    with using_mlflow(Need.REGISTRY), terminal.progress_bars() as progress:
        from privaudit.audit.schema.policy import select_checks
        from privaudit.pipelines.commands import scan
        from privaudit.pipelines.config.job import with_options
        from privaudit.pipelines.output import files

        settings = {
            "checks": select_checks(listed(checks) or []) or None,
            **running_options(context),
        }
        found = scan.scan(
            names or [],
            jobs,
            lambda job: with_options(job, {}, settings, policy=policy),
            out,
            progress,
        )
    terminal.show_scan(found, out / scan.INDEX)
    files.write_for_ci(found.rows, summary, junit)
    statuses = {row.status for row in found.rows}
    if "error" in statuses:
        raise typer.Exit(BROKE)
    if not exit_zero and "fail" in statuses:
        raise typer.Exit(EXIT_CODES["fail"])
    undecided = "not_tested" in statuses or (not exit_zero and "inconclusive" in statuses)
    raise typer.Exit(EXIT_CODES["inconclusive"] if undecided else 0)


@app.command()
def promote(
    model: ModelUri,
    alias: Annotated[str, Option(help="The alias to point at this version.", metavar="NAME")],
    accept_risk: Annotated[
        str | None,
        Option(help="Promote in spite of the audit. The reason is recorded.", metavar="REASON"),
    ] = None,
    policy: PolicyFile = None,
    job: JobFile = None,
) -> None:
    """Move an alias to a version, if it passed and no audit of its weights stands against it."""
    with using_mlflow(Need.REGISTRY):
        from privaudit.pipelines.commands.gate import promote
        from privaudit.pipelines.config.job import read_policy, with_options

        limits = read_policy(with_options(job, {}, {}, policy=policy).policy)
        outcome = promote.promote(model, alias, limits, accept_risk)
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
    with using_mlflow(Need.REGISTRY):
        from privaudit.pipelines.commands.gate import withdraw

        version, run_id = withdraw.withdraw(model, audit, reason)
    terminal.say(f"Withdrawn: the run {run_id} no longer counts for {version}.", "bold")
    terminal.say("  Its result stays on record, with your reason.")


@app.command()
def report(
    result: Annotated[Path, Argument(metavar="RESULT.json", help="The result of an audit.")],
    out: Annotated[Path | None, Option(help="Default: the result's folder.", metavar="DIR")] = None,
    summary: Summary = None,
    junit: Junit = None,
) -> None:
    """Render a stored result again."""
    from privaudit.audit.schema.scan import ScanRow
    from privaudit.pipelines.data.readers.results import read_result
    from privaudit.pipelines.output import files

    stored = read_result(result)
    terminal.say(f"Report: {files.write_report(stored, files.output_folder(out or result.parent))}")
    files.write_for_ci([ScanRow.of(stored)], summary, junit)


@app.command()
def schema(name: Annotated[str, Argument(metavar="job|policy|result")]) -> None:
    """Print the JSON Schema of a job file, a policy file or a result."""
    from privaudit.pipelines.config.schemas import schema_of

    typer.echo(schema_of(name))
