"""The reading of one part, as a reading of all the records that never breaks."""

import logging
import warnings
from dataclasses import replace

import numpy as np

from privaudit.audit.flavors.composites import Arrival
from privaudit.audit.readings.reading import Attacker, Reading, UnreadableError
from privaudit.audit.schema.errors import ServiceError, described

log = logging.getLogger("privaudit")


def unread_after(error: Exception, name: str) -> str:
    """The noun phrase for a part whose reading ended in that error."""
    if isinstance(error, ServiceError):
        raise error
    log.debug("The files of %s cannot be read (%s).", name, described(error))
    return str(error) if isinstance(error, UnreadableError) else name


class Guarded(Reading):
    """Readings work lazily, so `unread` is complete only after `columns` and `share_held`."""

    def __init__(
        self, reading: Reading, name: str, at: Arrival, count: int, *, tells_share: bool = True
    ) -> None:
        self.reading, self.name, self.rows, self.seen = reading, name, at.rows, at.seen
        self.caveats, self.tells_share = at.caveats, tells_share and at.is_exact
        self.places = np.full(count, -1)
        self.places[at.rows] = np.arange(len(at.rows))
        self.failures: tuple[str, ...] = ()
        self._take_over()

    def _take_over(self) -> None:
        own = self.reading
        self.description, self.statistics = own.description, own.statistics
        self.unread = (*own.unread, *self.caveats, *self.failures)
        # Which of the members it saw is one more unknown.
        self.needs_references = own.needs_references or self.seen < 1

    def columns(self, attacker: Attacker) -> np.ndarray:
        places = self.places[attacker.rows]
        met = np.flatnonzero(places >= 0)
        met = met[np.argsort(places[met])]
        try:
            with warnings.catch_warnings(action="ignore"):
                own = replace(attacker, rows=places[met], prior=attacker.prior * self.seen)
                found = self.reading.columns(own)
            if not np.isfinite(found).all():
                raise FloatingPointError
            columns = np.zeros((len(places), found.shape[1]), found.dtype)
            columns[met] = found
        except Exception as error:  # it computes with whatever someone's files hold
            self.failures += (unread_after(error, self.name),)
            columns = np.zeros((len(places), 1))
        self._take_over()
        return columns

    def share_held(self, member: np.ndarray) -> float | None:
        """The counts of a part that saw some of the members say nothing of the others."""
        if not self.tells_share or self.failures:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.reading.share_held(member[self.rows])
        except Exception as error:
            self.failures += (unread_after(error, self.name),)
            return None
        finally:
            self._take_over()
