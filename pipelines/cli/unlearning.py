"""The commands that take records out of a model, and test whether that worked."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import (
    ATTACKS,
    OUTPUT,
    Classes,
    Device,
    Drop,
    ExitZero,
    Fresh,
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
    Scores,
    Seed,
    Subject,
    TaskName,
    Text,
    Workers,
    data_options,
    flag,
    listed,
    option,
    running_options,
)
from privaudit.pipelines.cli.session import exit_by, using_mlflow
from privaudit.pipelines.registry.needs import Need

app = typer.Typer()


if TYPE_CHECKING:
    from privaudit.pipelines.config.job import Job

FORGET = "What to forget, and how"
IdsFile = Annotated[
    Path | None,
    option("One id on each line: the subject's if there is a subject column.", FORGET, "FILE"),
]
ExactIds = Annotated[
    bool,
    flag("--exact-ids", "Ids that are only like those given, as 7 and 007, are others'.", FORGET),
]
ClassName = Annotated[
    str | None, Option("--class", help="A whole class.", rich_help_panel=FORGET, metavar="NAME")
]
Parameters = Annotated[
    list[str] | None,
    option(
        "A method's parameter, as epochs=3 or scrub.epochs=3. May repeat.", FORGET, "NAME=VALUE"
    ),
]
Retrained = Annotated[
    int | None, option("Models to retrain without the records. Default: 3.", ATTACKS, "N")
]
ULira = Annotated[
    int | None,
    option("Also run U-LiRA, with that many shadows that learn and unlearn.", ATTACKS, "N"),
]
Saliency = Annotated[
    bool,
    flag(
        "--saliency", "Write saliency maps of forgotten images to a private file in --out.", OUTPUT
    ),
]


@app.command()
def unlearn(
    context: typer.Context,
    model: ModelUri,
    ids: IdsFile = None,
    exact_ids: ExactIds = False,
    class_name: ClassName = None,
    fraction: Annotated[
        list[str] | None,
        option("A random share of the people, as 0.05 or 5%. Several are compared.", FORGET, "F,…"),
    ] = None,
    method: Annotated[
        list[str] | None,
        option(
            "retrain and sisa are exact. svd, ssd, salun, scrub, unsir, eu_k, cf_k, neggrad, "
            "finetune, gradient_ascent and npo are not. Several are compared.",
            FORGET,
            "NAME,…|all",
        ),
    ] = None,
    param: Parameters = None,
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
    u_lira: ULira = None,
    policy: PolicyFile = None,
    out: Out = None,
    scores: Scores = False,
    saliency: Saliency = False,
    exit_zero: ExitZero = False,
    recipe: RecipeSpec = None,
    job: JobFile = None,
    fresh: Fresh = False,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Take records or a class out of a model, register the new version, and verify it."""
    _run(context, "unlearn")


@app.command()
def verify(
    context: typer.Context,
    model: ModelUri,
    original: Annotated[
        str | None,
        option("The version that still had the records. Default: the parent.", FORGET, "MODEL"),
    ] = None,
    ids: IdsFile = None,
    exact_ids: ExactIds = False,
    class_name: ClassName = None,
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
    u_lira: ULira = None,
    policy: PolicyFile = None,
    out: Out = None,
    scores: Scores = False,
    saliency: Saliency = False,
    exit_zero: ExitZero = False,
    recipe: RecipeSpec = None,
    job: JobFile = None,
    fresh: Fresh = False,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Test whether a model behaves like one that was trained without some records."""
    _run(context, "verify")


def _run(context: typer.Context, name: str) -> None:
    given, started = context.params, time.perf_counter()
    need = Need.REGISTRY if name == "verify" else Need.LOGGED_MODELS
    with using_mlflow(need), terminal.progress_bars() as progress:
        from privaudit.pipelines.commands.unlearn import command

        request = command.Request(
            given["model"],
            job_of(context),
            given.get("original"),
            given["scores"],
            given["fresh"],
            context.obj,
            started,
        )
        done = getattr(command, name)(request, progress)
    terminal.show_unlearning(done)
    raise exit_by(done.result, given["exit_zero"])


def job_of(context: typer.Context, erase: dict[str, Any] | None = None) -> "Job":
    """With `erase`, the ids and the method are that section's."""
    from privaudit.pipelines.config.job import with_options

    given = context.params | ({} if erase is None else {"ids": None, "method": None})
    fractions = [part for text in given.get("fraction") or () for part in listed(text) or ()]
    choice = {
        "ids": given.get("ids"),
        "class": given.get("class_name"),
        "fraction": fractions or None,
    }
    pairs = [text.partition("=") for text in given.get("param") or ()]
    if not all(equals for _, equals, _ in pairs):
        raise InputError("A parameter is written NAME=VALUE, as in --param epochs=3.")
    asked = {
        **choice,
        "method": given.get("method") or None,
        "params": {name.strip(): value.strip() for name, _, value in pairs} or None,
        "exact_ids": given.get("exact_ids") or None,
        "u_lira": given.get("u_lira"),
        "saliency": given.get("saliency") or None,
    }
    others = {name: given.get(name) for name in ("recipe", "policy", "out")}
    job = given["job"] and Path(given["job"])
    return with_options(
        job, data_options(context), running_options(context), unlearn=asked, erase=erase, **others
    )
