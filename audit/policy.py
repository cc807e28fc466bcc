"""The limits that a model is held to."""

from collections.abc import Collection
from typing import Literal, get_args

from pydantic import Field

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


class MembershipLimits(Part):
    auc: float = Field(0.60, gt=0.5, le=1)
    tpr_at_1_percent: float = Field(0.03, gt=0.01, le=1, alias="tpr_at_fpr_0.01")
    tpr_at_1_per_mille: float = Field(0.01, gt=0.001, le=1, alias="tpr_at_fpr_0.001")

    def by_metric(self) -> dict[str, float]:
        return self.model_dump()


class UnlearningLimits(Part):
    auc: float = Field(default=0.60, gt=0.5, le=1)
    class_accuracy: float = Field(default=0.01, ge=0, le=1)


class UtilityLimits(Part):
    accuracy_drop: float = Field(default=0.05, gt=0, le=1)  # for a regression, of R²
    perplexity_increase: float = Field(default=0.10, gt=0)  # for a language model


class ExtractionLimits(Part):
    extractable_rate: float = Field(default=0.01, gt=0, le=1)
    recited_records: int = Field(default=0, ge=0)


class Policy(Part):
    """A key that a policy file leaves out keeps its default."""

    schema_version: Literal[1] = Field(1, alias="schema")
    checks: list[CheckName] = Field(["membership"], min_length=1)
    membership: MembershipLimits = MembershipLimits.model_validate({})
    unlearning: UnlearningLimits = UnlearningLimits()
    utility: UtilityLimits = UtilityLimits()
    extraction: ExtractionLimits = ExtractionLimits()

    @classmethod
    def default(cls) -> "Policy":
        return cls.model_validate({})

    def looser_than(self, other: "Policy", checks: Collection[CheckName]) -> list[str]:
        """The limits of those checks that allow more here than in `other`."""
        ours, theirs = self.model_dump(), other.model_dump()
        return [
            f"{check} {metric} {limit:g}, not {theirs[check][metric]:g}"
            for check in checks
            for metric, limit in ours.get(check, {}).items()
            if limit > theirs[check][metric]
        ]
