"""The limits that a model is held to."""

from collections.abc import Collection, Sequence
from typing import Literal, get_args

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from privaudit.audit.errors import InputError
from privaudit.audit.exhibits import Part

CheckName = Literal[
    "membership",
    "stored_records",
    "unlearning",
    "utility",
    "extraction",
    "distribution",
    "attribute",
    "inversion",
    "stealing",
    "update",
    "link",
]
CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
OF_VERIFY: tuple[CheckName, ...] = ("unlearning", "utility")  # they need an original to compare


class Limits(Part):
    """The limits of one check. None turns one off: the figure is then measured and shown only."""

    @model_serializer(mode="wrap")
    def _with_those_turned_off(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        """Left out of a stored result, they would come back as their defaults."""
        fields = type(self).model_fields.items()
        return {field.alias or name: None for name, field in fields} | dump(self)


class MembershipLimits(Limits):
    auc: float | None = Field(0.60, gt=0.5, le=1)
    tpr_at_1_percent: float | None = Field(0.03, gt=0.01, le=1, alias="tpr_at_fpr_0.01")
    tpr_at_1_per_mille: float | None = Field(0.01, gt=0.001, le=1, alias="tpr_at_fpr_0.001")
    group_auc: float | None = Field(0.70, gt=0.5, le=1)  # in a class or a sensitive group

    def by_metric(self) -> dict[str, float]:
        """Those that are on."""
        return {name: limit for name, limit in self.model_dump().items() if limit is not None}


class UnlearningLimits(Limits):
    auc: float | None = Field(default=0.60, gt=0.5, le=1)
    class_accuracy: float | None = Field(default=0.01, ge=0, le=1)


class UtilityLimits(Limits):
    accuracy_drop: float | None = Field(default=0.05, gt=0, le=1)  # for a regression, of R²
    perplexity_increase: float | None = Field(default=0.10, gt=0)  # for a language model


class ExtractionLimits(Limits):
    extractable_rate: float | None = Field(default=0.01, gt=0, le=1)
    recited_records: int | None = Field(default=0, ge=0)


class StoredLimits(Limits):
    stored_records: int | None = Field(default=0, ge=0)


class AttributeLimits(Limits):
    gain: float | None = Field(default=0.02, gt=0, le=1)


class InversionLimits(Limits):
    copied_records: int | None = Field(default=0, ge=0)
    recognised_rate: float | None = Field(
        default=1, gt=0, le=1
    )  # lower it where a class is a person


class UpdateLimits(Limits):
    label_gain: float | None = Field(default=0.10, gt=0, le=1)
    reconstruction_gain: float | None = Field(default=0.10, gt=0, le=1)


class LinkLimits(Limits):
    auc_gain: float | None = Field(default=0.02, gt=0, le=1)


class Policy(Part):
    """A key that a policy file leaves out keeps its default."""

    schema_version: Literal[1] = Field(1, alias="schema")
    checks: list[CheckName] = Field(["membership", "stored_records"], min_length=1)
    membership: MembershipLimits = MembershipLimits.model_validate({})
    unlearning: UnlearningLimits = UnlearningLimits()
    utility: UtilityLimits = UtilityLimits()
    extraction: ExtractionLimits = ExtractionLimits()
    stored_records: StoredLimits = StoredLimits()
    attribute: AttributeLimits = AttributeLimits()
    inversion: InversionLimits = InversionLimits()
    update: UpdateLimits = UpdateLimits()
    link: LinkLimits = LinkLimits()

    @classmethod
    def default(cls) -> "Policy":
        return cls.model_validate({})

    def required(self, *, language: bool = False, graph: bool = False) -> set[CheckName]:
        """The checks of an audit. Two go by the kind of model, whether they are listed or not."""
        by_kind: dict[CheckName, bool] = {"extraction": language, "link": graph}
        listed = {name for name in self.checks if name not in (*OF_VERIFY, *by_kind)}
        return listed | {name for name, applies in by_kind.items() if applies} or {"membership"}

    def looser_than(self, other: "Policy", checks: Collection[CheckName]) -> list[str]:
        """The limits of those checks that allow more here than in `other`."""
        ours, theirs = self.model_dump(), other.model_dump()
        return [
            f"{check} {metric} {'off' if limit is None else f'{limit:g}'}, not {wanted:g}"
            for check in checks
            for metric, limit in ours.get(check, {}).items()
            if (wanted := theirs[check][metric]) is not None and (limit is None or limit > wanted)
        ]


def select_checks(names: Sequence[str]) -> list[str]:
    asked = [name.strip().lower().replace("-", "_") for name in names]
    if unknown := [name for name in asked if name not in (*CHECK_NAMES, "all")]:
        known = [name for name in CHECK_NAMES if name not in OF_VERIFY]
        raise InputError(f"There is no check {unknown[0]!r}. Choose from: {', '.join(known)}, all.")
    return asked
