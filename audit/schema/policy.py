"""The limits that a model is held to."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, get_args

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part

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
DEFAULT_CHECKS: tuple[CheckName, ...] = ("membership", "stored_records")
# Rates whose limits are a few per cent, so that 1 or 0.5 is far likelier a slip than meant.
SMALL_RATES = ("tpr_", "extractable_rate")
SHARES = ("gain", "accuracy", "accuracy_drop", "_rate")  # for these, 0.5 may be meant, but not 1


class Limits(Part):
    """The limits of one check. None turns one off: the figure is then measured and shown only."""

    @model_serializer(mode="wrap")
    def _with_those_turned_off(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        """Left out of a stored result, they would come back as their defaults."""
        fields = type(self).model_fields
        off = (name for name, limit in self if limit is None and name in self.model_fields_set)
        return dump(self) | {fields[name].alias or name: None for name in off}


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
    recognised_rate: float | None = Field(default=None, gt=0, le=1)  # where a class is a person


class UpdateLimits(Limits):
    label_gain: float | None = Field(default=0.10, gt=0, le=1)
    reconstruction_gain: float | None = Field(default=0.10, gt=0, le=1)


class LinkLimits(Limits):
    auc_gain: float | None = Field(default=0.02, gt=0, le=1)


class Policy(Part):
    """A key that a policy file leaves out keeps its default."""

    schema_version: Literal[1] = Field(1, alias="schema")
    checks: list[CheckName] = Field(list(DEFAULT_CHECKS), min_length=1)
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

    def omitted(self) -> list[CheckName]:
        """The default checks that this policy does without."""
        return [name for name in DEFAULT_CHECKS if name not in self.required()]

    def omission(self) -> str | None:
        """A list of checks replaces the default one, and its author may have meant to add."""
        if not (omitted := self.omitted()):
            return None
        return (
            f"The policy leaves out {' and '.join(omitted)}, which the default policy asks for. "
            "Its `checks` replace the default list: name there all that must pass."
        )

    def limits(self, check: CheckName) -> dict[str, float | None]:
        """By the name of the metric."""
        return dict(self.model_dump(include={str(check)}).get(check, {}))

    def looser_than(self, other: "Policy", checks: Collection[CheckName]) -> list[str]:
        """The limits of those checks that allow more here than in `other`."""
        return [
            f"{check} {metric} {'off' if limit is None else f'{limit:g}'}, not {wanted:g}"
            for check in checks
            for metric, limit in self.limits(check).items()
            if (wanted := other.limits(check)[metric]) is not None and is_looser(limit, wanted)
        ]


class WrittenPolicy(Policy):
    """A policy as a user writes it. The one in a stored result opens whatever its limits are."""

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return {name: _written_limit(name, limit) for name, limit in section.items()}


def _written_limit(name: str, limit: Any) -> Any:
    if isinstance(limit, bool):
        raise ValueError(f"{name} needs a number, or null to turn the limit off")
    number = limit
    if isinstance(limit, str):
        try:
            number = float(limit.strip().removesuffix("%"))
        except ValueError:
            return limit
        if limit.strip().endswith("%"):
            return round(number / 100, 12)
    # 0.9 and 0.99 are how people write "nearly anything", and nobody's choice of a percentage.
    is_small, is_share = str(name).startswith(SMALL_RATES), str(name).endswith(SHARES)
    if isinstance(number, int | float) and (
        ((is_small or is_share) and number >= 1) or (is_small and 0.5 <= number < 0.9)
    ):
        raise ValueError(
            f"{name} is a fraction, so {number:g} would allow {number:.0%}. Write it with a "
            f"per cent sign, as {number:g}%, or write null to turn the limit off"
        )
    return limit


def is_looser(limit: float | None, than: float | None) -> bool:
    return than is not None and (limit is None or limit > than)


def select_checks(names: Sequence[str]) -> list[str]:
    asked = [name.strip().lower().replace("-", "_") for name in names]
    if unknown := [name for name in asked if name not in (*CHECK_NAMES, "all")]:
        known = [name for name in CHECK_NAMES if name not in OF_VERIFY]
        raise InputError(f"There is no check {unknown[0]!r}. Choose from: {', '.join(known)}, all.")
    return asked
