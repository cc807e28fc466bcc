"""The job file: what to train or audit, and on which data."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    field_validator,
    model_validator,
)

from privaudit.audit.schema.options import (
    ATTACKS,
    DATA,
    FORGET,
    LANGUAGE,
    OUTPUT,
    REPLACEMENT,
    REQUEST,
    RUNNING,
    Option,
    listed,
    paths_of,
)
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.settings import Settings
from privaudit.audit.schema.tables import TaskName
from privaudit.audit.training.parameters import NETWORK_KINDS, Kind, NetworkParameters, Step
from privaudit.pipelines.config.documents import checked, read_yaml
from privaudit.pipelines.config.fields import Fraction, Name, Names, as_list, pairs, with_commas

if TYPE_CHECKING:
    from privaudit.audit.tasks.task import Task

TORCHVISION = "torchvision:"
HOLDOUT = 0.2
VALIDATION = 0.1
# The commands that take some options.
READERS = "audit unlearn verify erase lineage"
TESTERS, FORGETTERS = "audit unlearn verify erase", "unlearn verify"
IDS = "One id on each line: the subject's if there is a subject column."


def _data(about: str, metavar: str = "FILE") -> Option:
    return Option(about, DATA, metavar, READERS)


def _column(about: str) -> Option:
    return Option(about, DATA, "COL", f"{READERS} train")


class Normalize(Part):
    mean: list[float]
    std: list[PositiveFloat]


class Update(Step):
    """Going on from the version `previous`, on the file `records`."""

    previous: Annotated[
        str | None,
        Option("Update this version on --update-records.", DATA, "MODEL", "train"),
        Option(
            "The version before: shown beside this one, and for the update check.", OUTPUT, "MODEL"
        ),
    ] = None
    records: Annotated[
        Path | None,
        Option(
            "The new records of an update.",
            DATA,
            "FILE",
            "train audit",
            "--update-records",
            masked=True,
        ),
    ] = None


class DoneUpdate(Step):
    records: Path
    count: int


class Data(Part):
    path: Path | None = None
    members: Annotated[Path | None, _data("Records that the model was trained on.")] = None
    non_members: Annotated[Path | None, _data("Records from the same source that it was not.")] = (
        None
    )
    graph: Annotated[
        Path | None, _data("For a graph model: its nodes and edges. The files list ids.", "DIR")
    ] = None
    updates: list[DoneUpdate] = []  # of a version that was updated, in its lineage
    corpus: Annotated[
        Path | None,
        Option("Training text to confirm samples against, besides the members.", LANGUAGE, "FILE"),
    ] = None
    prompts: Annotated[
        Path | None, Option("Web text to cut prompts from: a WET or text file.", LANGUAGE, "FILE")
    ] = None
    label: Annotated[Name | None, _column("The column of labels.")] = None
    id: Annotated[Name | None, _column("The column of record ids.")] = None
    subject: Annotated[
        Name | None, _column("The column that names the person, where one has several records.")
    ] = None
    text: Annotated[Name | None, _column("The column of texts, for a model that reads one.")] = None
    sensitive: Annotated[
        Names, Option("A column to give results by. May repeat.", DATA, "COL", repeats=True)
    ] = []
    drop: Annotated[
        Names,
        Option("A column that is not a feature. May repeat.", DATA, "COL", READERS, repeats=True),
    ] = []
    classes: Annotated[
        list[bool | int | float | str] | None,
        Option(
            "The labels, in the order of the model's outputs.", DATA, "A,B,…", READERS, parse=listed
        ),
    ] = None
    task: Annotated[
        TaskName | None, _data("classification or regression, if the model does not say.", "NAME")
    ] = None
    normalize: Normalize | None = None
    image_size: int | None = Field(default=None, ge=8, le=4096)
    holdout: float | None = Field(default=None, ge=0, lt=1)
    validation: float | None = Field(default=None, gt=0, lt=1)

    def unlabelled(self, task: str) -> "Data":
        return self.model_copy(update={"task": task, "label": None, "classes": None})

    @property
    def held_out(self) -> float:
        if self.holdout is None:
            return 0.0 if self.non_members else HOLDOUT
        return self.holdout

    def overridden_by(self, other: "Data") -> "Data":
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class Model(Part):
    kind: Kind | None = None
    recipe: Annotated[
        str | None,
        Option(
            "Your training function, fit(features, labels, seed) -> model.",
            *(RUNNING, "FILE.py:FUNCTION", f"{TESTERS} train"),
        ),
    ] = None
    params: dict[str, Any] = {}

    @field_validator("kind", mode="before")
    @classmethod
    def _any_case(cls, kind: Any) -> Any:
        return kind.strip().lower().replace(" ", "_") if isinstance(kind, str) else kind

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.kind is None) == (self.recipe is None):
            raise ValueError("give either a kind or a recipe")
        if self.recipe and self.params:
            raise ValueError("a recipe takes no params; set them in its function")
        return self

    @property
    def network(self) -> NetworkParameters | None:
        if self.kind is None or self.kind not in NETWORK_KINDS:
            return None
        return checked(NETWORK_KINDS[self.kind], self.params, "model.params")


class Unlearn(Part):
    ids: Annotated[Path | None, Option(IDS, FORGET, "FILE", FORGETTERS, masked=True)] = None
    exact_ids: Annotated[
        bool,
        Option(
            "Ids that are only like those given, as 7 and 007, are others'.",
            FORGET,
            None,
            FORGETTERS,
        ),
    ] = False
    label: Annotated[
        Annotated[str, BeforeValidator(str, str | float | bool)] | None,
        Option("A whole class.", FORGET, "NAME", FORGETTERS),
    ] = Field(default=None, alias="class")
    fraction: Annotated[
        list[Fraction],
        BeforeValidator(as_list, Fraction | list[Fraction]),
        Option(
            "A random share of the people, as 0.05 or 5%. Several are compared.",
            *(FORGET, "F,…", "unlearn", None, listed, True),
        ),
    ] = []
    method: Annotated[
        Names,
        Option(
            "retrain and sisa are exact. svd, ssd, salun, scrub, unsir, eu_k, cf_k, neggrad, "
            "finetune, gradient_ascent and npo are not. Several are compared.",
            *(FORGET, "NAME,…|all", "unlearn"),
            repeats=True,
        ),
    ] = []
    params: Annotated[
        dict[str, Any],
        Option(
            "A method's parameter, as epochs=3 or scrub.epochs=3. May repeat.",
            *(FORGET, "NAME=VALUE", "unlearn erase", "--param", pairs, True),
        ),
    ] = {}
    u_lira: Annotated[
        int | None,
        Option(
            "Also run U-LiRA, with that many shadows that learn and unlearn.",
            ATTACKS,
            "N",
            FORGETTERS,
        ),
    ] = Field(default=None, ge=4, le=1000, multiple_of=2)
    saliency: Annotated[
        bool,
        Option(
            "Write saliency maps of forgotten images to a private file in --out.",
            OUTPUT,
            None,
            FORGETTERS,
        ),
    ] = False


def _erase(about: str, metavar: str | None = None, panel: str = REQUEST) -> Option:
    return Option(about, panel, metavar, "erase")


class Erase(Part):
    model: Name | None = None  # by default the job's name
    ids: Annotated[Path | None, Option(IDS, REQUEST, "FILE", "erase", masked=True)] = None
    case: Annotated[
        Name | None, _erase("Your reference for the request. It must not name the person.", "REF")
    ] = None
    received: Annotated[
        Annotated[str, BeforeValidator(str)] | None,
        _erase("The day on which it arrived.", "YYYY-MM-DD"),
    ] = None
    holidays: Annotated[
        Annotated[str, BeforeValidator(with_commas, str | list[str])] | None,
        Option(
            "Public holidays: a file of dates, or dates with commas.",
            REQUEST,
            "FILE|DATE,…",
            "erase cases",
        ),
    ] = None
    all: Annotated[bool, _erase("Every registered model.")] = False
    open_only: Annotated[bool, _erase("Record the request, and retrain later.")] = False
    pending: Annotated[bool, _erase("Work all recorded requests, with one retraining.")] = False
    method: Annotated[
        str | None,
        _erase("Default: sisa for a model in shards, or else retrain.", "NAME", REPLACEMENT),
    ] = None
    replacement: Annotated[
        str | None, _erase("A version that you retrained yourself.", "MODEL", REPLACEMENT)
    ] = None
    pdf: Annotated[bool, Option("Also write the report as PDF.", OUTPUT, None, "erase purge")] = (
        False
    )


class TrainingJob(Part):
    """What a lineage keeps of a job. That of release 0.2.0 has the other sections too."""

    model_config = ConfigDict(extra="allow")

    schema_version: Literal[1] = Field(default=1, alias="schema")
    name: Name | None = Field(default=None, pattern=r"^[^/:@\s][^/:@]*$")
    data: Data = Data()
    model: Model | None = None
    seed: Annotated[int, Option("Default: 0.", RUNNING, "N", "train")] = Field(
        default=0, ge=0, lt=2**31
    )
    canaries: int = Field(default=0, ge=0)
    shards: int | None = Field(default=None, ge=2, le=1000)
    slices: int = Field(default=1, ge=1, le=100)


class Job(TrainingJob):
    model_config = ConfigDict(extra="forbid")

    update: Update = Update()
    audit: Settings = Settings()
    unlearn: Unlearn = Unlearn()
    erase: Erase = Erase()
    policy: Annotated[
        Path | None,
        Option("Limits in place of the defaults.", OUTPUT, "FILE", f"{TESTERS} scan promote"),
    ] = None
    out: Annotated[
        Path | None,
        Option(
            "Where to write the result and report, besides MLflow.",
            OUTPUT,
            "DIR",
            f"{TESTERS} purge",
            masked=True,
        ),
    ] = None

    def as_trained(self, task: "Task", text: str | None) -> TrainingJob:
        """For the lineage, with what training found out."""
        found = {"classes": list(task.classes) or None, "task": task.name, "text": text}
        kept = {name: getattr(self, name) for name in TrainingJob.model_fields}
        return TrainingJob.model_validate(kept | {"data": self.data.model_copy(update=found)})

    def absolute(self, folder: Path | None = None) -> "Job":
        """With every path in it made absolute, from that folder or the current one."""
        job, folder = self.model_copy(deep=True), folder or Path.cwd()
        for part in (job, job.data, job.update, job.unlearn, job.erase):
            for key, given in paths_of(part).items():
                if given is not None and not is_torchvision(given):
                    setattr(part, key, folder / os.path.expanduser(given))  # noqa: PTH111 (it never raises)
        if job.erase.holidays is not None and (file := folder / job.erase.holidays[:250]).is_file():
            job.erase.holidays = str(file)
        if job.model is not None and job.model.recipe is not None:
            job.model.recipe = str(folder / job.model.recipe)
        if job.model is not None and (local := folder / str(job.model.params.get("name"))).is_dir():
            job.model.params["name"] = (
                f"local-dir:{local}" if job.model.kind == "timm" else str(local)
            )
        return job


def is_torchvision(path: Path) -> bool:
    return str(path).startswith(TORCHVISION)


def read_job(path: Path) -> Job:
    return checked(Job, read_yaml(path, "job file"), str(path)).absolute(path.resolve().parent)
