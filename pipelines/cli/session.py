"""How a command starts to use MLflow, and how it ends."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from privaudit.pipelines.registry.needs import Need

if TYPE_CHECKING:
    from privaudit.audit.schema.result import Result

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
REFUSED, BAD_INPUT, BROKE = 1, 2, 4
# What MLflow and Opacus say about our own calls. The user can change none of it.
ADVICE_TO_US = (
    ".*input example was not provided",
    "Hint: Inferred schema",
    "(?i).*type hint",
    ".*torch.jit.script",
    "Optimal order is",
    "Full backward hook",
)


@contextmanager
def using_mlflow(need: Need = Need.LOGGED_MODELS) -> Iterator[None]:
    """Sets the libraries up for a command, and refuses a server that lacks what it needs."""
    # By default the libraries talk over our own output.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for advice in ADVICE_TO_US:
        warnings.filterwarnings("ignore", advice)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    from privaudit.pipelines.commands.autologging import without_autologging
    from privaudit.pipelines.config.importing import make_importable
    from privaudit.pipelines.registry import servers
    from privaudit.pipelines.registry.tracking import service
    from privaudit.pipelines.state.temporary import private_temporary_files

    make_importable(Path.cwd())
    with private_temporary_files(), servers.giving_up_early(), service(), without_autologging():
        servers.require(need)
        yield


def exit_by(result: "Result", exit_zero: bool) -> typer.Exit:
    if any(finding.status == "error" for finding in result.findings):
        return typer.Exit(BROKE)
    return typer.Exit(0 if exit_zero else EXIT_CODES[result.verdict])
