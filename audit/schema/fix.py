"""What a fix changed, as a lineage keeps it, and how it was searched for."""

from typing import Literal

from privaudit.audit.schema.part import Part
from privaudit.audit.schema.repairs import Repair

Value = bool | int | float | str | None
Figures = dict[str, dict[str, float]]  # by check, and then by metric
FixOutcome = Literal[
    "fixed",  # a new version is registered
    "not_needed",  # the original passes
    "too_costly",  # the best model that passes loses more than is allowed
    "not_found",
]


class Fixed(Part):
    """How a version's training differs from its recipe."""

    changes: dict[str, Value] = {}
    rounding: dict[str, float] = {}  # the step of each column
    repairs: list[Repair] = []
    from_model: bool = False  # the recipe is the one that is read off the model

    def after(self, earlier: "Fixed | None") -> "Fixed":
        """This fix, of a version that was fixed before."""
        if earlier is None:
            return self
        is_same = self.from_model == earlier.from_model
        return Fixed(
            changes=(earlier.changes if is_same else {}) | self.changes,
            rounding=earlier.rounding | self.rounding,
            repairs=[*(one for one in earlier.repairs if one not in self.repairs), *self.repairs],
            from_model=self.from_model,
        )


class FixTrial(Part):
    """Some parameters, tried on halves of the members."""

    number: int
    changes: dict[str, Value]
    state: Literal["complete", "pruned", "failed"]
    models: int
    quality: float | None = None
    risk: float | None = None  # how far members stand from others. The search aims at 1 or less
    figures: Figures = {}


class FixAttempt(Part):
    """A model of all the members, and its confirming audit."""

    number: int  # among all that these non-members have been asked about; 0 if not retrained
    trial: int | None = None  # None if it was only repaired
    passed: bool
    reason: str
