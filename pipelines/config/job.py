"""The job file: what to train or audit, and on which data."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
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
    SEARCH,
    Option,
    listed,
    pairs,
    paths_of,
)
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.settings import Settings
from privaudit.audit.schema.tables import TaskName
from privaudit.audit.training.parameters import NETWORK_KINDS, Kind, NetworkParameters, Step
from privaudit.pipelines.config.documents import checked, read_yaml
from privaudit.pipelines.config.fields import (
    Amount,
    ClassName,
    Day,
    Days,
    Fractions,
    Name,
    Names,
    OneOrSeveral,
)

if TYPE_CHECKING:
    from privaudit.audit.tasks.task import Task

TORCHVISION = "torchvision:"
HOLDOUT = 0.2
VALIDATION = 0.1
# The commands that take some options.
READERS = "audit unlearn verify erase lineage"
TESTERS, FORGETTERS = "audit unlearn verify erase", "unlearn verify"
IDS = "One id on each line: the subject's if there is a subject column."

# Options by their panel in --help, with what most of that panel share.
data_option = partial(Option, panel=DATA, metavar="FILE", commands=READERS)
column_option = partial(Option, panel=DATA, metavar="COL", commands=f"{READERS} train")
language_option = partial(Option, panel=LANGUAGE)
forget_option = partial(Option, panel=FORGET, commands=FORGETTERS)
request_option = partial(Option, panel=REQUEST, commands="erase")
replacement_option = partial(Option, panel=REPLACEMENT, commands="erase")
search_option = partial(Option, panel=SEARCH, commands="fix")
output_option = partial(Option, panel=OUTPUT)
running_option = partial(Option, panel=RUNNING)


class Normalize(Part):
    mean: list[float]
    std: list[PositiveFloat]


class Update(Step):
    """Going on from the version `previous`, on the file `records`."""

    previous: Annotated[
        str | None,
        data_option("Update this version on --update-records.", metavar="MODEL", commands="train"),
        output_option(
            "The version before: shown beside this one, and for the update check.", metavar="MODEL"
        ),
    ] = None
    records: Annotated[
        Path | None,
        data_option(
            "The new records of an update.",
            commands="train audit",
            flag="--update-records",
            masked=True,
        ),
    ] = None


class DoneUpdate(Step):
    records: Path
    count: int


class Data(Part):
    path: Path | None = None
    members: Annotated[Path | None, data_option("Records that the model was trained on.")] = None
    non_members: Annotated[
        Path | None, data_option("Records from the same source that it was not.")
    ] = None
    graph: Annotated[
        Path | None,
        data_option("For a graph model: its nodes and edges. The files list ids.", metavar="DIR"),
    ] = None
    updates: list[DoneUpdate] = []  # of a version that was updated, in its lineage
    corpus: Annotated[
        Path | None,
        language_option(
            "Training text to confirm samples against, besides the members.", metavar="FILE"
        ),
    ] = None
    prompts: Annotated[
        Path | None,
        language_option("Web text to cut prompts from: a WET or text file.", metavar="FILE"),
    ] = None
    label: Annotated[
        OneOrSeveral | None,
        column_option("The column of labels. Repeat it for several.", repeats=True),
    ] = None
    id: Annotated[Name | None, column_option("The column of record ids.")] = None
    subject: Annotated[
        Name | None,
        column_option("The column that names the person, where one has several records."),
    ] = None
    text: Annotated[
        Name | None, column_option("The column of texts, conversations or answers.")
    ] = None
    prompt: Annotated[
        Name | None, column_option("The column of prompts, if --text holds their answers.")
    ] = None
    weight: Annotated[
        Name | None, column_option("The column of sample weights. It is no feature.")
    ] = None
    sensitive: Annotated[
        Names,
        column_option("A column to give results by. May repeat.", commands="audit", repeats=True),
    ] = []
    drop: Annotated[
        Names,
        data_option("A column that is not a feature. May repeat.", metavar="COL", repeats=True),
    ] = []
    classes: Annotated[
        list[bool | int | float | str] | None,
        data_option(
            "The labels, in the order of the model's outputs.", metavar="A,B,…", parse=listed
        ),
    ] = None
    task: Annotated[
        TaskName | None,
        data_option("classification or regression, if the model does not say.", metavar="NAME"),
    ] = None
    output: Annotated[
        Names,
        data_option(
            "Of several outputs, the one for quality and references. All are attacked.",
            metavar="NAME",
            repeats=True,
        ),
    ] = []
    normalize: Normalize | None = None
    image_size: int | None = Field(default=None, ge=8, le=4096)
    holdout: float | None = Field(default=None, ge=0, lt=1)
    validation: float | None = Field(default=None, gt=0, lt=1)

    def unlabelled(self, task: str) -> "Data":
        return self.model_copy(update={"task": task, "label": None, "classes": None})

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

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
        running_option(
            "Your training function, fit(features, labels, seed) -> model.",
            metavar="FILE.py:FUNCTION",
            commands=f"{TESTERS} train",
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
    ids: Annotated[Path | None, forget_option(IDS, metavar="FILE", masked=True)] = None
    exact_ids: Annotated[
        bool, forget_option("Ids that are only like those given, as 7 and 007, are others'.")
    ] = False
    label: Annotated[ClassName | None, forget_option("A whole class.", metavar="NAME")] = Field(
        default=None, alias="class"
    )
    fraction: Annotated[
        Fractions,
        forget_option(
            "A random share of the people, as 0.05 or 5%. Several are compared.",
            metavar="F,…",
            commands="unlearn",
            parse=listed,
            repeats=True,
        ),
    ] = []
    method: Annotated[
        Names,
        forget_option(
            "retrain and sisa are exact. svd, ssd, salun, scrub, unsir, eu_k, cf_k, neggrad, "
            "finetune, gradient_ascent and npo are not. Several are compared.",
            metavar="NAME,…|all",
            commands="unlearn",
            repeats=True,
        ),
    ] = []
    params: Annotated[
        dict[str, Any],
        forget_option(
            "A method's parameter, as epochs=3 or scrub.epochs=3. May repeat.",
            metavar="NAME=VALUE",
            commands="unlearn erase",
            flag="--param",
            parse=pairs,
            repeats=True,
        ),
    ] = {}
    u_lira: Annotated[
        int | None,
        forget_option(
            "Also run U-LiRA, with that many shadows that learn and unlearn.",
            panel=ATTACKS,
            metavar="N",
        ),
    ] = Field(default=None, ge=4, le=1000, multiple_of=2)
    saliency: Annotated[
        bool,
        output_option(
            "Write saliency maps of forgotten images to a private file in --out.",
            commands=FORGETTERS,
        ),
    ] = False


class Erase(Part):
    model: Name | None = None  # by default the job's name
    ids: Annotated[Path | None, request_option(IDS, metavar="FILE", masked=True)] = None
    case: Annotated[
        Name | None,
        request_option(
            "Your reference for the request. It must not name the person.", metavar="REF"
        ),
    ] = None
    received: Annotated[
        Day | None, request_option("The day on which it arrived.", metavar="YYYY-MM-DD")
    ] = None
    holidays: Annotated[
        Days | None,
        request_option(
            "Public holidays: a file of dates, or dates with commas.",
            metavar="FILE|DATE,…",
            commands="erase cases",
        ),
    ] = None
    all: Annotated[bool, request_option("Every registered model.")] = False
    open_only: Annotated[bool, request_option("Record the request, and retrain later.")] = False
    pending: Annotated[bool, request_option("Work all recorded requests, with one retraining.")] = (
        False
    )
    method: Annotated[
        str | None,
        replacement_option("Default: sisa for a model in shards, or else retrain.", metavar="NAME"),
    ] = None
    replacement: Annotated[
        str | None, replacement_option("A version that you retrained yourself.", metavar="MODEL")
    ] = None
    pdf: Annotated[bool, output_option("Also write the report as PDF.", commands="erase purge")] = (
        False
    )


class FixOptions(Part):
    max_loss: Annotated[
        Amount,
        search_option(
            "The most of the measure that may be lost. Default: 0.01.", metavar="AMOUNT", parse=str
        ),
    ] = 0.01
    measure: Annotated[
        str | None,
        search_option(
            "A scorer of scikit-learn. Default: roc_auc, balanced_accuracy or r2.", metavar="NAME"
        ),
    ] = None
    trials: Annotated[
        PositiveInt | None,
        search_option("Default: 40 quick ones, 14 slow, or 8 of texts.", metavar="N"),
    ] = None
    timeout: Annotated[
        PositiveFloat | None,
        search_option("Start no trial after this time. The audits come on top.", metavar="SECONDS"),
    ] = None


class TrainingJob(Part):
    """What a lineage keeps of a job. That of release 0.2.0 has the other sections too."""

    model_config = ConfigDict(extra="allow")

    schema_version: Literal[1] = Field(default=1, alias="schema")
    name: Name | None = Field(default=None, pattern=r"^[^/:@\s][^/:@]*$")
    data: Data = Data()
    model: Model | None = None
    seed: Annotated[int, running_option("Default: 0.", metavar="N", commands="train")] = Field(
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
    fix: FixOptions = FixOptions()
    policy: Annotated[
        Path | None,
        output_option(
            "Limits in place of the defaults.", metavar="FILE", commands=f"{TESTERS} scan promote"
        ),
    ] = None
    out: Annotated[
        Path | None,
        output_option(
            "Where to write the result and report, besides MLflow.",
            metavar="DIR",
            commands=f"{TESTERS} purge",
            masked=True,
        ),
    ] = None

    def as_trained(self, task: "Task", text: str | None, prompt: str | None) -> TrainingJob:
        """The job as a lineage keeps it, with what training found out."""
        found = {"classes": list(task.classes) or None, "task": task.name}
        found |= {"text": text, "prompt": prompt}
        kept = {name: getattr(self, name) for name in TrainingJob.model_fields}
        return TrainingJob.model_validate(kept | {"data": self.data.model_copy(update=found)})

    def absolute(self, folder: Path | None = None) -> "Job":
        """A copy with every path made absolute, from that folder or the current one."""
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
            prefix = "local-dir:" if job.model.kind == "timm" else ""
            job.model.params["name"] = f"{prefix}{local}"
        return job


def is_torchvision(path: Path) -> bool:
    return str(path).startswith(TORCHVISION)


def read_job(path: Path) -> Job:
    return checked(Job, read_yaml(path, "job file"), str(path)).absolute(path.resolve().parent)
