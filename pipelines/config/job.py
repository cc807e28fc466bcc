"""The job file: what to train or audit, and on which data."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from privaudit.audit.data.labels import Task
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.policy import Policy, WrittenPolicy
from privaudit.audit.schema.settings import Settings
from privaudit.audit.training.parameters import NETWORK_KINDS, Kind, NetworkParameters, Step
from privaudit.audit.unlearning.method import Method
from privaudit.audit.unlearning.table import share_out
from privaudit.pipelines.config.documents import checked, read_yaml

TORCHVISION = "torchvision:"
HOLDOUT = 0.2
VALIDATION = 0.1
CHOICES = ("ids", "class", "fraction")

# YAML reads a column called 2024 as a number, and people write one name without a list.
Name = Annotated[
    str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name, str | int)
]
Names = Annotated[
    list[Name],
    BeforeValidator(
        lambda names: [names] if isinstance(names, str) else names, str | list[str | int]
    ),
]


def _from_per_cent(given: Any) -> Any:
    return float(given[:-1]) / 100 if isinstance(given, str) and given.endswith("%") else given


Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_from_per_cent, float | str)]


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


def _with_commas(given: Any) -> str:
    return ",".join(map(str, _as_list(given)))


class Normalize(Part):
    mean: list[float]
    std: list[PositiveFloat]


class Update(Step):
    """Going on from the version `previous`, on the file `records`."""

    previous: str | None = None
    records: Path | None = None


class DoneUpdate(Step):
    records: Path
    count: int


class Data(Part):
    path: Path | None = None
    members: Path | None = None
    non_members: Path | None = None
    graph: Path | None = None  # then the other files list ids of its nodes
    updates: list[DoneUpdate] = []  # of a version that was updated, in its lineage
    corpus: Path | None = None
    prompts: Path | None = None
    label: Name | None = None
    id: Name | None = None
    subject: Name | None = None
    text: Name | None = None
    sensitive: Names = []
    drop: Names = []
    classes: list[bool | int | float | str] | None = None
    task: Literal["classification", "regression", "language"] | None = None
    normalize: Normalize | None = None
    image_size: int | None = Field(default=None, ge=8, le=4096)
    holdout: float | None = Field(default=None, ge=0, lt=1)
    validation: float | None = Field(default=None, gt=0, lt=1)

    @property
    def of_language(self) -> "Data":
        """For a language model, which has no labels."""
        return self.model_copy(update={"task": "language", "label": None, "classes": None})

    @property
    def held_out(self) -> float:
        if self.holdout is None:
            return 0.0 if self.non_members else HOLDOUT
        return self.holdout

    def overridden_by(self, other: "Data") -> "Data":
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class Model(Part):
    kind: Kind | None = None
    recipe: str | None = None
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
    ids: Path | None = None
    exact_ids: bool = False
    label: Annotated[str, BeforeValidator(str, str | float | bool)] | None = Field(
        default=None, alias="class"
    )
    fraction: Annotated[list[Fraction], BeforeValidator(_as_list, Fraction | list[Fraction])] = []
    method: Names = []
    params: dict[str, Any] = {}
    u_lira: int | None = Field(default=None, ge=4, le=1000, multiple_of=2)
    saliency: bool = False


class Erase(Part):
    model: Name | None = None  # by default the job's name
    ids: Path | None = None
    case: Name | None = None
    received: Annotated[str, BeforeValidator(str)] | None = None
    holidays: Annotated[str, BeforeValidator(_with_commas, str | list[str])] | None = None
    all: bool = False
    open_only: bool = False
    pending: bool = False
    method: str | None = None
    replacement: str | None = None
    pdf: bool = False


class Job(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    name: Name | None = Field(default=None, pattern=r"^[^/:@\s][^/:@]*$")
    data: Data = Data()
    model: Model | None = None
    seed: int = Field(default=0, ge=0, lt=2**31)
    canaries: int = Field(default=0, ge=0)
    shards: int | None = Field(default=None, ge=2, le=1000)
    slices: int = Field(default=1, ge=1, le=100)
    update: Update = Update()
    audit: Settings = Settings()
    unlearn: Unlearn = Unlearn()
    erase: Erase = Erase()
    policy: Path | None = None
    out: Path | None = None

    def as_trained(self, task: Task, text: str | None) -> "Job":
        """For the lineage: with what training found out, and without anyone's deletion."""
        found = {
            "classes": list(task.classes) or None,
            "task": "language"
            if task.is_language
            else "regression"
            if task.is_regression
            else "classification",
            "text": text,
        }
        data = self.data.model_copy(update=found)
        audit = self.audit.model_copy(update={"ray": None})
        cleared = {"update": Update(), "unlearn": Unlearn(), "erase": Erase()}
        return self.model_copy(update={"data": data, "audit": audit, **cleared})

    def absolute(self, folder: Path | None = None) -> "Job":
        """With every path in it made absolute, from that folder or the current one."""
        job, folder = self.model_copy(deep=True), folder or Path.cwd()
        for part, keys in (
            (job, ("policy", "out")),
            (job.data, ("path", "members", "non_members", "graph", "corpus", "prompts")),
            (job.update, ("records",)),
            (job.unlearn, ("ids",)),
            (job.erase, ("ids",)),
        ):
            for key in keys:
                if (given := getattr(part, key)) is not None and not is_torchvision(given):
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


def with_options(
    path: Path | None,
    data: dict[str, Any],
    audit: dict[str, Any],
    *,
    recipe: str | None = None,
    update: dict[str, Any] | None = None,
    unlearn: dict[str, Any] | None = None,
    erase: dict[str, Any] | None = None,
    **others: Any,
) -> Job:
    """A job file, if there is one, with the options that were given laid over it."""
    content = (read_job(path) if path else Job()).model_dump(exclude_unset=True)
    if any((unlearn or {}).get(choice) is not None for choice in CHOICES):  # only one can hold
        content["unlearn"] = {
            k: v for k, v in content.get("unlearn", {}).items() if k not in CHOICES
        }
    for part, options in (
        (content, others),
        (content.setdefault("data", {}), data),
        (content.setdefault("audit", {}), audit),
        (content.setdefault("update", {}), update or {}),
        (content.setdefault("unlearn", {}), unlearn or {}),
        (content.setdefault("erase", {}), erase or {}),
    ):
        part |= {key: value for key, value in options.items() if value is not None}
    content["audit"].setdefault("seed", content.get("seed", 0))
    if recipe is not None:
        content["model"] = {"recipe": recipe}
    return checked(Job, content, "The options")


def parameters_of(method: Method, job: Job, among: Sequence[Method] = ()) -> Part:
    """`among` are all the methods that the job's parameters are for."""
    given = share_out(job.unlearn.params, among or [method])[method.name]
    return checked(method.parameters, given, f"--param, for {method.name}")


def read_policy(path: Path | None) -> Policy:
    if path is None:
        return Policy.default()
    return checked(WrittenPolicy, read_yaml(path, "policy file", blanks=False), str(path))
