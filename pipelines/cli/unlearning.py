"""The commands that take records out of a model, and test whether that worked."""

import typer

from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import ModelUri, with_options
from privaudit.pipelines.cli.session import exit_by, session
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.registry.needs import ServerNeed

app = typer.Typer()


@app.command()
@with_options("unlearn")
def unlearn(request: Request, model: ModelUri) -> None:
    """Take records or a class out of a model, register the new version, and verify it."""
    with session(fresh=request.fresh) as workspace:
        from privaudit.pipelines.commands.unlearn import command

        done = command.unlearn(request, workspace)
    terminal.show_unlearning(done)
    raise exit_by(done.result, request.exit_zero)


@app.command()
@with_options("verify")
def verify(request: Request, model: ModelUri) -> None:
    """Test whether a model behaves like one that was trained without some records."""
    with session(ServerNeed.REGISTRY, fresh=request.fresh) as workspace:
        from privaudit.pipelines.commands.unlearn import command

        done = command.verify(request, workspace)
    terminal.show_unlearning(done)
    raise exit_by(done.result, request.exit_zero)
