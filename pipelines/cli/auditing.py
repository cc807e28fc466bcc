"""The commands that train and audit a model."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from privaudit.audit.schema.settings import Settings
from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import ModelUri, with_options
from privaudit.pipelines.cli.session import exit_by, session
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.registry.needs import ServerNeed

app = typer.Typer()
DEMO = Path("privaudit-demo")


@app.command()
def demo(
    out: Annotated[
        Path, typer.Option(help="Where to put its data and reports.", metavar="DIR")
    ] = DEMO,
) -> None:
    """Train a model that fails its audit, fix it, promote the new version, and erase someone."""
    # A store that joins a team's folder of cases holds up each of them until it is purged too.
    settings = {name: value for name, value in os.environ.items() if name != "PRIVAUDIT_CASES"}
    with session(settings=settings, auditing=Settings()) as workspace:
        from privaudit.pipelines.cli.demo import run_demo

        run_demo(out, workspace)


@app.command()
@with_options("train")
def train(
    request: Request,
    job: Annotated[Path, Argument(metavar="JOB.yaml", help="What to train, and on which data.")],
) -> None:
    """Train a model, and register it with its recipe and lineage."""
    with session() as workspace:
        from privaudit.pipelines.commands.train import command, update

        merged = request.with_job(job).job
        updates = merged.update.previous or merged.update.records
        trained = (update.update if updates else command.train)(merged, workspace)
    terminal.show_training(trained)
    terminal.say(f"Next: privaudit audit {shlex.quote(trained.version.uri)}")


@app.command()
@with_options("audit")
def audit(request: Request, model: ModelUri) -> None:
    """Audit a model, and leave the verdict and a report on its version."""
    with session(ServerNeed.RUNS, fresh=request.fresh, auditing=request.job.audit) as workspace:
        from privaudit.audit.schema.scan import ScanRow
        from privaudit.pipelines.commands.audit import command
        from privaudit.pipelines.output.files import write_for_ci

        announce = partial(terminal.say, style="yellow", error=True)
        audited = command.audit(request, workspace, announce)
    terminal.show_audit(audited)
    write_for_ci([ScanRow.of(audited.result)], request.summary, request.junit)
    raise exit_by(audited.result, request.exit_zero)


@app.command()
@with_options("fix")
def fix(request: Request, model: ModelUri) -> None:
    """Search for a version that passes its audit, and register it."""
    with session(fresh=request.fresh, auditing=request.job.audit) as workspace:
        from privaudit.audit.schema.scan import ScanRow
        from privaudit.pipelines.commands.fix import command
        from privaudit.pipelines.output.files import write_for_ci

        done = command.fix(request, workspace, terminal.trial_reporter())
    terminal.show_fix(done)
    write_for_ci([ScanRow.of(done.result)], request.summary, request.junit)
    raise exit_by(done.result, request.exit_zero)
