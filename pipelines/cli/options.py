"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

DATA, ATTACKS, OUTPUT, RUNNING = "Data", "Attacks", "Verdict and output", "Running"


def option(text: str, panel: str, metavar: str | None = None) -> Any:
    return Option(help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


def flag(name: str, text: str, panel: str) -> Any:
    return Option(name, help=text, rich_help_panel=panel)


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


ModelUri = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help=(
            "models:/NAME/VERSION, models:/NAME@ALIAS, another MLflow model URI, a folder, or "
            "hf:ORG/NAME."
        ),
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
Ray = Annotated[
    str | None, option("Train on the Ray cluster at HOST:PORT, or 'auto'.", RUNNING, "ADDRESS")
]
UpdateRecords = Annotated[Path | None, option("The new records of an update.", DATA, "FILE")]
Graph = Annotated[
    Path | None, option("For a graph model: its nodes and edges. The files list ids.", DATA, "DIR")
]
Members = Annotated[Path | None, option("Records that the model was trained on.", DATA, "FILE")]
NonMembers = Annotated[
    Path | None, option("Records from the same source that it was not.", DATA, "FILE")
]
Text = Annotated[
    str | None, option("The column of texts, for a model that reads one.", DATA, "COL")
]
Drop = Annotated[
    list[str] | None, option("A column that is not a feature. May repeat.", DATA, "COL")
]
Classes = Annotated[
    str | None, option("The labels, in the order of the model's outputs.", DATA, "A,B,…")
]
TaskName = Annotated[
    str | None, option("classification or regression, if the model does not say.", DATA, "NAME")
]
Scores = Annotated[
    bool, flag("--scores", "Write each record's score to a private file in --out.", OUTPUT)
]
Summary = Annotated[Path | None, option("Also write a summary in Markdown.", OUTPUT, "FILE")]
Junit = Annotated[Path | None, option("Also write the checks as JUnit XML.", OUTPUT, "FILE")]
ExitZero = Annotated[bool, flag("--exit-zero", "Exit 0 on any verdict.", OUTPUT)]
Fresh = Annotated[bool, flag("--fresh", "Train the references anew, even if cached.", RUNNING)]


def data_options(context: typer.Context) -> dict[str, Any]:
    """Those of a command's options that belong in a job's `data`."""
    given = context.params | {"id": context.params.get("id_column")}
    names = (
        "members",
        "non_members",
        "label",
        "id",
        "subject",
        "text",
        "graph",
        "corpus",
        "prompts",
        "sensitive",
        "drop",
        "task",
    )
    return {name: given.get(name) or None for name in names} | {
        "classes": listed(given.get("classes"))
    }


def running_options(context: typer.Context) -> dict[str, Any]:
    names = ("references", "seed", "workers", "device", "ray")
    return {name: context.params.get(name) for name in names}
