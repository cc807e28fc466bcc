"""The command line. Each command imports what it needs, so that --help is quick."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Option

from privaudit.audit import __version__
from privaudit.audit.schema.errors import InputError, ServiceError, is_disk_full
from privaudit.pipelines.cli import auditing, erasure, releasing, terminal, unlearning
from privaudit.pipelines.cli.session import BAD_INPUT, BROKE

app = typer.Typer(
    help="Find out what a model gives away about its training data, and gate its release on that.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, and so records
)


for commands in (auditing, releasing, unlearning, erasure):
    app.add_typer(commands.app)
app.add_typer(erasure.cases, name="cases")


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        terminal.say(f"privaudit {__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit code 1 means that a limit was exceeded, so no crash may end with it."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    # The libraries make millions of objects as they load. Collecting among those costs seconds.
    gc.set_threshold(100_000, 100)
    atexit.register(gc.freeze)
    # An OpenMP thread spins for milliseconds while it waits. On busy cores it then blocks the very
    # thread that it waits for, and a training takes twenty times as long.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a verdict must not be lost to an ASCII terminal
    try:
        app(words, prog_name="privaudit", obj=words)
    except (InputError, ServiceError) as error:
        terminal.say(f"Error: {error}", "red", error=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else BROKE)
    except Exception as error:
        full = "Error: The disk is full. Free some space, and run the command again."
        said = full if is_disk_full(error) else traceback.format_exc()
        terminal.say(said, error=True)
        sys.exit(BROKE)


def _stop(number: int, frame: object) -> None:
    """Exit, so that an open run is closed. scikit-learn's networks swallow a KeyboardInterrupt."""
    sys.exit(128 + number)
