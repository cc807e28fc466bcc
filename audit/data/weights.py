"""Sample weights for the records that come without one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.data.records import Records

DRAWN = (
    "The non-members have no weights. For the references, each got that of a random member with a "
    "like label."
)


def with_weights(sets: Mapping[str, Records]) -> tuple[dict[str, Records], list[str]]:
    """Give every set weights if the first has them, since references train on them all."""
    first = next(iter(sets.values()))
    if first.weights is None or not len(first):
        return dict(sets), []
    lacking = {role: some for role, some in sets.items() if some.weights is None}
    drawn = {role: replace(some, weights=_drawn(first, some)) for role, some in lacking.items()}
    return {**sets, **drawn}, [DRAWN] if "non-members" in lacking else []


def weighted_alike(records: Records, member: np.ndarray) -> Records:
    """The records, with weights drawn from the members' if the others' follow another rule.

    An attack that uses the weights would otherwise tell the sets apart by them alone.
    """
    if (weights := records.weights) is None:
        return records
    if stats.ks_2samp(weights[member], weights[~member], method="asymp").pvalue > 0.001:
        return records
    drawn = _drawn(records.take(member), records)
    return replace(records, weights=np.where(member, weights, drawn))


def _drawn(known: Records, some: Records) -> np.ndarray:
    """Each record's weight, from a known record with the same label, or else the next in order."""
    labels = np.concatenate([known.labels, some.labels])
    codes = pd.factorize(labels if labels.ndim == 1 else labels[:, 0], sort=True)[0]
    ours, theirs = np.split(codes, [len(known)])
    order = np.argsort(ours, kind="stable")
    start, end = (np.searchsorted(ours[order], theirs, side) for side in ("left", "right"))
    places = start + (some.draw("weight", 0) * (end - start)).astype(int)
    return np.asarray(np.asarray(known.weights)[order[places.clip(max=len(known) - 1)]])
