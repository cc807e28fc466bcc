"""What stands between "no leak was shown" and a pass."""

from dataclasses import dataclass
from typing import Literal

# The gate reads these, to tell whether a later audit of the same weights brings new evidence.
Cause = Literal[
    "precision",  # an interval lies on both sides of its limit, or the records are too few
    "references",  # they do not behave like the model, or there is no base to compare with
    "records",  # the two sets are doubtful, unlike each other, or cover too few of the members
    "attacks",  # one that a pass needs did not run
    "unexamined",  # a file or an output of the model could not be examined
    "environment",  # the model may not answer here as it does where it is served
]


@dataclass(frozen=True)
class Doubt:
    """A reason, known before any check runs, why finding nothing would mean nothing."""

    reason: str
    next_step: str = "Audit with the records that this version was trained on."
    cause: Cause = "records"
