"""Records that stand among both the members and the non-members."""

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.records import Records
from privaudit.audit.stats.intervals import binomial
from privaudit.audit.wording import count


def separate(members: Records, non_members: Records) -> tuple[Records, Records, list[str]]:
    """Leave out of both sets what they share, and say how much that was."""
    notes = []
    for what in ("id", "subject", "features and label"):
        if what == "features and label":
            left, right = members.contents, non_members.contents
            shared = copied(left, right)
        else:
            ours, theirs = getattr(members, f"{what}s"), getattr(non_members, f"{what}s")
            if ours is None or theirs is None:
                continue
            left, right = ours, theirs
            shared = right[pd.Series(right).isin(left)]
        if not len(shared):
            continue
        in_left, in_right = (pd.Series(side).isin(shared).to_numpy() for side in (left, right))
        notes.append(
            f"{count(int(in_right.sum()), 'non-member')} and {count(int(in_left.sum()), 'member')} "
            f"were left out, because they stand in both sets (same {what})."
        )
        twins = np.isin(non_members.contents[in_right], members.contents[in_left])
        if what == "id" and twins.mean() < 0.5:
            notes.append(
                "Most records that share an id differ in content. If each file numbers its rows "
                "from the start, give ids that are unique across both files, or none."
            )
        members, non_members = members.take(~in_left), non_members.take(~in_right)
    return members, non_members, notes


def copied(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The contents in both sets, if more are shared than each set's own repeats explain."""
    shared = np.intersect1d(left, right)
    if not len(shared):
        return shared
    repeats = [side[pd.Series(side).duplicated(keep=False)] for side in (left, right)]
    if not any(map(len, repeats)):
        return shared
    # A record has a twin in the other set as often as that set's records have one among
    # themselves. That rate is an estimate too, so twins must pass its upper bound to be copies.
    for ours, theirs, own in ((right, left, repeats[0]), (left, right, repeats[1])):
        rate = binomial(len(own) / len(theirs), len(theirs) / 2).high
        if stats.binom.sf(np.isin(ours, shared).sum() - 1, len(ours), rate) < 0.01:
            return np.setdiff1d(shared, np.intersect1d(*repeats))
    return shared[:0]
