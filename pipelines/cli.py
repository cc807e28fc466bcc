"""The command line. Each command imports what it needs, so that --help is quick."""

import atexit
import gc
import io
import logging
import os
import shlex
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from privaudit.audit import __version__
from privaudit.audit.errors import InputError, ServiceError
from privaudit.pipelines import terminal

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
REFUSED, BAD_INPUT, BROKE = 1, 2, 4
DATA, ATTACKS, OUTPUT, RUNNING = "Data", "Attacks", "Verdict and output", "Running"
# What MLflow and Opacus say about our own calls. The user can change none of it.
ADVICE_TO_US = (
    ".*input example was not provided",
    "Hint: Inferred schema",
    "Optimal order is",
    "Full backward hook",
)

app = typer.Typer(
    help="Find out what a model gives away about its training data, and gate its release on that.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, and so records
)


def option(text: str, panel: str, metavar: str | None = None) -> Any:
    return Option(help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


ModelUri = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="models:/NAME/VERSION, models:/NAME@ALIAS, another MLflow model URI, or a folder.",
    ),
]
Label = Annotated[str | None, option("The column of labels.", DATA, "COL")]
Id = Annotated[
    str | None,
    Option("--id", help="The column of record ids.", rich_help_panel=DATA, metavar="COL"),
]
Subject = Annotated[
    str | None,
    option("The column that names the person, where one has several records.", DATA, "COL"),
]
RecipeSpec = Annotated[
    str | None,
    option(
        "Your training function, fit(features, labels, seed) -> model.", RUNNING, "FILE.py:FUNCTION"
    ),
]
PolicyFile = Annotated[Path | None, option("Limits in place of the defaults.", OUTPUT, "FILE")]
JobFile = Annotated[
    Path | None, option("The same settings from a job file. Options override it.", RUNNING, "FILE")
]
Out = Annotated[
    Path | None, option("Where to write the result and report, besides MLflow.", OUTPUT, "DIR")
]
Seed = Annotated[int | None, option("Default: 0.", RUNNING, "N")]
Workers = Annotated[int | None, option("Cores to use. Default: all.", RUNNING, "N")]
Device = Annotated[
    str | None, option("For torch models. Default: a GPU if there is one.", RUNNING, "NAME")
]


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        terminal.say(f"privaudit {__version__}")
        raise typer.Exit


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to put its data and reports.", metavar="DIR")] = Path(
        "privaudit-demo"
    ),
) -> None:
    """Train a model that leaks and one that does not, audit both, and put them to the gate."""
    with _using_mlflow():
        from privaudit.pipelines.demo import run_demo

        run_demo(out)


@app.command()
def train(
    job: Annotated[Path, Argument(metavar="JOB.yaml", help="What to train, and on which data.")],
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    recipe: RecipeSpec = None,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
) -> None:
    """Train a model, and register it with its recipe and lineage."""
    with _using_mlflow(), terminal.progress_bars() as progress:
        from privaudit.pipelines import training
        from privaudit.pipelines.job import with_options

        data = {"label": label, "id": id_column, "subject": subject}
        merged = with_options(
            job, data, {"workers": workers, "device": device}, recipe=recipe, seed=seed
        )
        trained = training.train(merged, progress)
    terminal.show_training(trained)
    terminal.say(f"Next: privaudit audit {shlex.quote(trained.version.uri)}")


@app.command()
def audit(
    context: typer.Context,
    model: ModelUri,
    members: Annotated[
        Path | None, option("Records that the model was trained on.", DATA, "FILE")
    ] = None,
    non_members: Annotated[
        Path | None, option("Records from the same source that it was not.", DATA, "FILE")
    ] = None,
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    sensitive: Annotated[
        list[str] | None, option("A column to give results by. May repeat.", DATA, "COL")
    ] = None,
    drop: Annotated[
        list[str] | None, option("A column that is not a feature. May repeat.", DATA, "COL")
    ] = None,
    classes: Annotated[
        str | None, option("The labels, in the order of the model's outputs.", DATA, "A,B,…")
    ] = None,
    task: Annotated[
        str | None, option("classification or regression, if the model does not say.", DATA, "NAME")
    ] = None,
    checks: Annotated[
        str | None,
        option("Default: those of the policy, which is membership.", ATTACKS, "NAME,…|all"),
    ] = None,
    attacks: Annotated[
        str | None, option("Attacks to run. 'default,shadow' adds one.", ATTACKS, "NAME,…|all")
    ] = None,
    references: Annotated[
        int | None,
        option("Default: 4, or 12 quick ones; twice that if the verdict is open.", ATTACKS, "N"),
    ] = None,
    full_references: Annotated[
        bool,
        Option(
            "--full-references",
            help="Train a network's references for all its epochs.",
            rich_help_panel=ATTACKS,
        ),
    ] = False,
    fpr_budget: Annotated[
        float | None,
        option("False alarms that tuned thresholds allow. Default: 0.01.", ATTACKS, "RATE"),
    ] = None,
    query_budget: Annotated[
        int | None, option("Queries a record in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = None,
    boundary_records: Annotated[
        int | None, option("Records in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = None,
    shadow_data: Annotated[
        Path | None, option("Another data set, for the attack ml_leaks_2.", ATTACKS, "FILE")
    ] = None,
    policy: PolicyFile = None,
    previous: Annotated[
        str | None, option("The version to show beside this one.", OUTPUT, "MODEL")
    ] = None,
    out: Out = None,
    scores: Annotated[
        bool,
        Option(
            "--scores",
            help="Write each record's score to a private file in --out.",
            rich_help_panel=OUTPUT,
        ),
    ] = False,
    ask: Annotated[
        Path | None,
        option(
            "Were these records trained on? Answers go to a private file in --out.", OUTPUT, "FILE"
        ),
    ] = None,
    exit_zero: Annotated[
        bool, Option("--exit-zero", help="Exit 0 on any verdict.", rich_help_panel=OUTPUT)
    ] = False,
    recipe: RecipeSpec = None,
    job: JobFile = None,
    fresh: Annotated[
        bool,
        Option(
            "--fresh", help="Train the references anew, even if cached.", rich_help_panel=RUNNING
        ),
    ] = False,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
) -> None:
    """Audit a model, and leave the verdict and a report on its version."""
    started = time.perf_counter()
    with _using_mlflow(), terminal.progress_bars() as progress:
        from privaudit.pipelines import auditing
        from privaudit.pipelines.job import with_options

        data = {
            "members": members,
            "non_members": non_members,
            "label": label,
            "id": id_column,
            "subject": subject,
            "sensitive": sensitive or None,
            "drop": drop or None,
            "classes": _listed(classes),
            "task": task,
        }
        settings = {
            "checks": _listed(checks),
            "attacks": _listed(attacks),
            "references": references,
            "full_references": full_references or None,
            "fpr_budget": fpr_budget,
            "query_budget": query_budget,
            "boundary_records": boundary_records,
            "seed": seed,
            "workers": workers,
            "device": device,
        }
        merged = with_options(job, data, settings, recipe=recipe, policy=policy, out=out)
        request = auditing.Request(
            model, merged, previous, scores, ask, shadow_data, fresh, context.obj, started
        )
        audited = auditing.audit(request, progress)
    terminal.show_audit(audited)
    if any(finding.status == "error" for finding in audited.result.findings):
        raise typer.Exit(BROKE)
    raise typer.Exit(0 if exit_zero else EXIT_CODES[audited.result.verdict])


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
    """Move an alias to a version, if its latest audit passed."""
    with _using_mlflow():
        from privaudit.pipelines import promotion
        from privaudit.pipelines.job import read_policy, with_options

        limits = read_policy(with_options(job, {}, {}, policy=policy).policy)
        outcome = promotion.promote(model, alias, limits, accept_risk)
    terminal.show_promotion(outcome, alias)
    raise typer.Exit(0 if outcome.moved else REFUSED)


@app.command()
def report(
    result: Annotated[Path, Argument(metavar="RESULT.json", help="The result of an audit.")],
    out: Annotated[Path | None, Option(help="Default: the result's folder.", metavar="DIR")] = None,
) -> None:
    """Render a stored result again."""
    from privaudit.pipelines import results

    stored = results.read_result(result)
    terminal.say(
        f"Report: {results.write_report(stored, results.output_folder(out or result.parent))}"
    )


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


@contextmanager
def _using_mlflow() -> Iterator[None]:
    # By default MLflow retries a dead server for minutes, and talks over our own output.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for advice in ADVICE_TO_US:
        warnings.filterwarnings("ignore", advice)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    from privaudit.pipelines.recipes import make_importable
    from privaudit.pipelines.registry.tracking import service

    make_importable(Path.cwd())
    with service():
        yield


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit code 1 means that a limit was exceeded, so no crash may ever end with it."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that an open run is closed
    # The libraries make millions of objects as they load. Collecting among those costs seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a verdict must not be lost to an ASCII terminal
    try:
        app(words, prog_name="privaudit", obj=words)
    except InputError as error:
        terminal.say(f"Error: {error}", "red", error=True)
        sys.exit(BAD_INPUT)
    except ServiceError as error:
        terminal.say(f"Error: {error}", "red", error=True)
        sys.exit(BROKE)
    except Exception:
        traceback.print_exc()
        sys.exit(BROKE)
