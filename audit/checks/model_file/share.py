"""How many of the training records the audit holds. This attack needs nearly all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from privaudit.audit.readings.reading import Reading
from privaudit.audit.schema.doubts import Doubt

NEARLY_ALL = 0.99


class Source(StrEnum):
    RECORD, FILES = "the record of the training", "the files"


@dataclass(frozen=True)
class Share:
    value: float
    source: Source | None  # None if it is only assumed

    @classmethod
    def of(
        cls, readings: Sequence[Reading], member: np.ndarray, held: float, *, is_known: bool
    ) -> "Share":
        """The lowest that anything shows. `held` is from a record, or else only assumed."""
        told = [one for reading in readings if (one := reading.share_held(member)) is not None]
        found = [cls(min(told), Source.FILES)] if told else []
        if is_known or held < NEARLY_ALL:
            found.append(cls(held, Source.RECORD))
        return min(found, key=lambda one: one.value, default=cls(held, None))

    def doubts(self) -> Iterator[Doubt]:
        if self.value < NEARLY_ALL:
            yield Doubt(
                f"The members are about {np.floor(100 * self.value):.0f}% of the records that this "
                "version was trained on. Someone who holds them all may find far more.",
                "Audit with all of its training records as --members.",
            )
        elif self.source is None:
            yield Doubt(
                "Nothing shows that the members are all the records that this version was trained "
                "on. Someone who holds them all may find far more.",
                "Record its training set with `privaudit lineage`, and audit again.",
            )
