"""Records that are windows of series. Those of one series are not independent of each other."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_matrix, csgraph

from privaudit.audit.data.records import Records, join
from privaudit.audit.schema.doubts import Doubt

RUNS = (16, 8, 4, 2)  # lengths of the run of values by which a window is found in the next
WIDEST, ANCHORS, SAMPLE = 1024, 4, 200
# By chance, about 1/2e of the records may have a run that just one other has in another place.
# That share scatters by 0.4 over the root of their number, and hundreds of places are tried.
FEWEST_LINKED, BY_CHANCE, FIVE_SCATTERS = 0.25, 0.5 / np.e, 2
MOST_IN_BOTH = 0.05  # of the non-members
FEWEST_SERIES = 25  # on a side. Fewer are cut into stretches
FOUND = (
    "The records are overlapping windows of series, and no --subject was given. Windows that "
    "overlap were taken for one person's."
)
CUT = " As the series are few, each stretch of one counts as a person."
IN_BOTH = Doubt(
    "Members and non-members are windows of the same series, so the model has seen values of the "
    "non-members too, and a leak would not show in full.",
    "Hold out whole people or series, train without them, and name them with --subject.",
)


@dataclass(frozen=True)
class BySeries:
    members: Records
    non_members: Records
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()


def by_series(members: Records, others: Records) -> BySeries:
    """Keep the windows of one series together, where no subject has been named."""
    inputs = members.inputs
    is_array = isinstance(inputs, np.ndarray)
    if members.subjects is not None or not len(members):
        return BySeries(members, others)
    if is_array and all("subject" in side.unused for side in (members, others)):
        names = [pd.Series(side.unused["subject"]) for side in (members, others)]
        if not any(one.hasnans for one in names):
            ours, theirs = (one.astype(str).to_numpy(dtype=object) for one in names)
            if pd.Series(theirs).isin(ours).sum() > MOST_IN_BOTH * len(theirs):
                return BySeries(members, others, doubts=(IN_BOTH,))
            return BySeries(replace(members, subjects=ours), replace(others, subjects=theirs))
    if not (isinstance(inputs, pd.DataFrame) or (is_array and inputs.ndim <= 3)):
        return BySeries(members, others)
    return _recovered(members, others)


def _recovered(members: Records, others: Records) -> BySeries:
    both = join([side for side in (members, others) if len(side)])
    pairs, reach = _overlaps(_values(both))
    if not reach:
        return BySeries(members, others)
    crosses = (pairs < len(members)).sum(axis=1) == 1
    if len(np.unique(pairs[crosses].max(axis=1))) > MOST_IN_BOTH * len(others):
        return BySeries(members, others, doubts=(IN_BOTH,))
    size, pairs = len(members) + len(others), pairs[~crosses]
    graph = coo_matrix((np.ones(len(pairs)), pairs.T), (size, size)).tocsr()
    series, note = csgraph.connected_components(graph, directed=False)[1], FOUND
    if any(0 < len(set(side)) < FEWEST_SERIES for side in np.split(series, [len(members)])):
        place = np.argsort(csgraph.reverse_cuthill_mckee(graph))  # along each series
        series, note = series * size + place // (2 * reach), FOUND + CUT
    least = pd.Series(both.contents).groupby(series).transform("min")
    names = np.array([f"series {one:016x}" for one in least.tolist()], dtype=object)
    ours, theirs = np.split(names, [len(members)])
    return BySeries(replace(members, subjects=ours), replace(others, subjects=theirs), (note,))


def _values(records: Records) -> np.ndarray:
    """The numbers of each record in one row, as bits that can be mixed."""
    features = records.features
    if isinstance(features, pd.DataFrame):
        features = features.select_dtypes("number", "timedelta").to_numpy(float, na_value=np.nan)
    flat = np.asarray(features).reshape(len(records), -1)[:, :WIDEST]
    return np.asarray(flat.astype(np.float32).view(np.uint32))


def _overlaps(values: np.ndarray) -> tuple[np.ndarray, int]:
    """The pairs of records that overlap, and over about how many windows a value lasts."""
    count, width = values.shape
    fewest = max(FEWEST_LINKED * count, BY_CHANCE * count + FIVE_SCATTERS * count**0.5)
    sample = values[np.random.default_rng(0).permutation(count)[:SAMPLE]]
    for run in (one for one in RUNS if one < width):
        places = np.arange(width - run + 1)
        theirs = _keys(np.lib.stride_tricks.sliding_window_view(sample, run, axis=1))
        for anchor in np.unique(np.linspace(0, places[-1], ANCHORS).astype(int)):
            lone = _lone(values[:, anchor : anchor + run])
            found = lone.index.get_indexer(theirs.ravel()).reshape(theirs.shape) >= 0
            shifted = places[(found.mean(axis=0) >= FEWEST_LINKED) & (places != anchor)]
            links = []
            for place in shifted[np.argsort(abs(shifted - anchor))][:8]:
                pairs = pd.concat(
                    [lone, _lone(values[:, place : place + run])], axis=1, join="inner"
                )
                pairs = pairs.to_numpy()[pairs[0] != pairs[1]]
                links += [pairs] if len(pairs) >= fewest else []
            if links:
                return np.vstack(links), max(width // int(abs(shifted - anchor).min()), 1)
    return np.empty((0, 2), int), 0


def _lone(runs: np.ndarray) -> pd.Series:
    """The numbers of the records whose run no other has, by the key of that run."""
    rows = pd.Series(np.arange(len(runs)), _keys(runs))
    return rows[~rows.index.duplicated(keep=False)]


def _keys(runs: np.ndarray) -> np.ndarray:
    odd = np.random.default_rng(0).integers(2**63, size=runs.shape[-1], dtype=np.uint64) * 2 + 1
    return np.asarray(runs.astype(np.uint64) @ odd)
