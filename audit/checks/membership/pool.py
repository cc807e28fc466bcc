"""Members, non-members and asked-about records as one set, in an order that tells nothing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Records, join
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.groupings import Grouping, groupings_of
from privaudit.audit.inference.scoring import AttackOutcome, Truth
from privaudit.audit.stats.roc import p_values

# References train on half of the pool. Far more non-members would make them unlike the target.
NON_MEMBERS_PER_MEMBER = 3
NON_MEMBERS_ALWAYS_KEPT = 5000
# Complementary references average to a model of the whole pool. If that is nearly all members, the
# target minus that average shows the few non-members, however large and harmless the model. So
# further members are background: references draw them independently, and they count in no figure.
MEMBERS_PER_NON_MEMBER = 4
# People on each side. A smaller class or group is tested on all its records, so its non-members
# stay in the pool, as background, where the sample would have dropped them.
ENOUGH_IN_GROUP = 100
TINY_CLASS = 20  # people: so few that all may fall into one half


@dataclass(frozen=True)
class Pool:
    records: Records
    truth: Truth
    background: np.ndarray
    asked_rows: np.ndarray  # where each asked-about record stands in the pool
    seed: int
    groupings: list[Grouping]
    left_out: list[np.ndarray]  # for each of their groups, the members who stand in both sets

    @classmethod
    def of(cls, context: Context) -> "Pool":
        members, others, seed = context.members, context.non_members, context.settings.seed
        lost = members_left_out(context)
        groupings = groupings_of([members, others, lost], context.target.task)
        ends = np.cumsum([len(members), len(others), len(lost)])
        ours, theirs, gone = np.split(np.arange(ends[-1]), ends[:-1])
        most = max(NON_MEMBERS_PER_MEMBER * len(members), NON_MEMBERS_ALWAYS_KEPT)
        sampled = first_drawn(others, most, seed)
        kept = with_small_groups(sampled, others, [one.take(theirs) for one in groupings], seed)
        counted = first_drawn(members, MEMBERS_PER_NON_MEMBER * int(sampled.sum()), seed)
        parts = [members, others.take(kept)]
        if context.asked is not None:
            parts.append(_new_ones(context.asked, parts))
        side = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        joined = join(parts)
        order = np.lexsort((joined.contents, joined.draw("order", seed)))
        records, side = joined.take(order), side[order]

        def in_order(*given: np.ndarray) -> np.ndarray:
            values = np.concatenate(given)
            return np.asarray(np.pad(values, (0, len(order) - len(values)))[order])

        background = in_order(~counted, ~sampled[kept])
        truth = Truth(side == 0, records.person_numbers, (side < 2) & ~background)
        asked = np.array([], dtype=int)
        if context.asked is not None:
            contents, first = np.unique(records.contents, return_index=True)
            asked = first[np.searchsorted(contents, context.asked.contents)]
        in_pool = [one.take(in_order(ours, theirs[kept])) for one in groupings]
        left_out = [one.take(gone).counts() for one in groupings]
        return cls(records, truth, background, asked, seed, in_pool, left_out)

    @property
    def given(self) -> np.ndarray:
        """The members and non-members, as opposed to the records that were asked about."""
        return np.asarray(self.truth.known | self.background)

    def inside(self, number: int) -> np.ndarray:
        """Which records that reference trains on. The first pair gives every record both sides."""
        draws = self.records.draw(f"reference pair {number // 2}", self.seed)
        half, person = draws < 0.5, self.truth.person
        for rows in self._tiny_classes:  # many models cannot be trained without one of them
            if half[rows].all() or not half[rows].any():
                half ^= person == person[rows[draws[rows].argmin()]]
        paired = half if number % 2 else ~half
        if number < 2:
            return paired
        free = self.background.copy()
        free[[row for rows in self._tiny_classes for row in rows]] = False
        return np.where(free, self.records.draw(f"reference {number}", self.seed) < 0.5, paired)

    @cached_property
    def _tiny_classes(self) -> list[np.ndarray]:
        every = (rows for one in self.groupings if one.of_classes for rows in one.rows(self.given))
        return [rows for rows in every if 1 < len(set(self.truth.person[rows])) <= TINY_CLASS]

    def answers(self, outcome: AttackOutcome, asked: Records | None) -> dict[str, pd.DataFrame]:
        """Each record's score, its p-value among the known non-members, and the decision."""
        scored = outcome.scored
        table = pd.DataFrame(
            {
                "score": outcome.scores,
                "p_value": p_values(outcome.scores, scored.scores[~scored.member]),
                "flagged": outcome.flagged,
            }
        )
        given = table.assign(member=self.truth.member)
        given.insert(0, *_names(self.records))
        given = given[self.given]
        tables = {"scores": given.sort_values("score", ascending=False, ignore_index=True)}
        if asked is not None:
            tables["answers"] = table.iloc[self.asked_rows].reset_index(drop=True)
            tables["answers"].insert(0, *_names(asked))
        return tables


def first_drawn(records: Records, most: int, seed: int) -> np.ndarray:
    """A random choice of about that many records, by whole people."""
    draws = records.draw("sample", seed)
    return np.asarray(draws <= np.sort(draws)[:most].max(initial=-1))


def with_small_groups(
    sampled: np.ndarray, records: Records, groupings: list[Grouping], seed: int
) -> np.ndarray:
    """The sample and the first people of every group, up to half as many records again."""
    draws, place = pd.Series(records.draw("sample", seed)), np.full(len(records), np.inf)
    for grouping in groupings:
        place = np.minimum(place, draws.groupby(grouping.codes).rank(method="dense").to_numpy())
    last = np.sort(place[~sampled])[sampled.sum() // 2 :].min(initial=ENOUGH_IN_GROUP + 1)
    return np.asarray(sampled | (place < last))


def members_left_out(context: Context) -> Records:
    """The members that were given and are no longer there, each once."""
    given = context.text_inputs.tested or context.all_members
    first = ~pd.Series(given.contents).duplicated().to_numpy()
    return given.take(first & ~np.isin(given.contents, context.members.contents))


def _new_ones(asked: Records, parts: list[Records]) -> Records:
    """The asked-about records that the pool lacks. A second copy would blur the references."""
    present = np.isin(asked.contents, np.concatenate([part.contents for part in parts]))
    new = asked.take(~present & ~pd.Series(asked.contents).duplicated().to_numpy())
    names = np.array([f"asked {content:016x}" for content in new.contents.tolist()], dtype=object)
    groups = {name: np.full(len(new), None) for name in parts[0].groups}
    return replace(new, ids=names, subjects=names, groups=groups)


def _names(records: Records) -> tuple[str, np.ndarray]:
    if records.ids is not None:
        return "id", records.ids
    return "row", np.arange(1, len(records) + 1) if records.rows is None else records.rows
