"""The limits that a model is held to."""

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


class MembershipLimits(Part):
    auc: float = Field(0.60, gt=0.5, le=1)
    tpr_at_1_percent: float = Field(0.03, gt=0.01, le=1, alias="tpr_at_fpr_0.01")
    tpr_at_1_per_mille: float = Field(0.01, gt=0.001, le=1, alias="tpr_at_fpr_0.001")

    def by_metric(self) -> dict[str, float]:
        return self.model_dump()


class Policy(Part):
    """A key that a policy file leaves out keeps its default."""

    schema_version: Literal[1] = Field(1, alias="schema")
    checks: list[CheckName] = Field(["membership"], min_length=1)
    membership: MembershipLimits = MembershipLimits.model_validate({})

    @classmethod
    def default(cls) -> "Policy":
        return cls.model_validate({})

    def looser_than(self, other: "Policy") -> list[str]:
        """The limits that allow more here than in `other`."""
        theirs = other.membership.by_metric()
        return [
            f"membership {metric} {limit:g}, not {theirs[metric]:g}"
            for metric, limit in self.membership.by_metric().items()
            if limit > theirs[metric]
        ]
