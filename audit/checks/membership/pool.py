"""Members, non-members and asked-about records as one set, in an order that tells nothing."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership.scoring import Outcome, Truth
from privaudit.audit.context import Context
from privaudit.audit.records import Records, join
from privaudit.audit.stats.roc import p_values

# References train on half of the pool. Far more non-members would make them unlike the target.
NON_MEMBERS_PER_MEMBER = 3
NON_MEMBERS_ALWAYS_KEPT = 5000


@dataclass(frozen=True)
class Pool:
    records: Records
    truth: Truth
    asked_rows: np.ndarray  # where each asked-about record stands in the pool

    @classmethod
    def of(cls, context: Context) -> "Pool":
        members, others, asked = context.members, context.non_members, context.asked
        most = max(NON_MEMBERS_PER_MEMBER * len(members), NON_MEMBERS_ALWAYS_KEPT)
        kept = np.argsort(others.draw("sample", context.settings.seed), kind="stable")[:most]
        parts = [members, others.take(np.sort(kept))]
        if asked is not None:
            # One that is in the pool already is answered from there: a copy would blur the references.
            present = np.concatenate([part.contents for part in parts])
            new = asked.take(
                ~np.isin(asked.contents, present)
                & ~pd.Series(asked.contents).duplicated().to_numpy()
            )
            names = np.array(
                [f"asked {content:016x}" for content in new.contents.tolist()], dtype=object
            )
            groups = {name: np.full(len(new), None) for name in members.groups}
            parts.append(replace(new, ids=names, subjects=names, groups=groups))
        side = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        joined = join(parts)
        order = np.lexsort((joined.contents, joined.draw("order", context.settings.seed)))
        records, side = joined.take(order), side[order]
        truth = Truth(side == 0, pd.factorize(records.people)[0], side < 2)
        first = pd.Series(np.arange(len(records)), index=records.contents).groupby(level=0).first()
        return cls(
            records,
            truth,
            np.array([], int) if asked is None else first.loc[asked.contents].to_numpy(),
        )

    def answers(self, outcome: Outcome, asked: Records | None) -> dict[str, pd.DataFrame]:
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
        tables = {"scores": given[self.truth.known].sort_values("score", ascending=False)}
        if asked is not None:
            tables["answers"] = table.iloc[self.asked_rows].reset_index(drop=True)
            tables["answers"].insert(0, *_names(asked))
        return tables


def _names(records: Records) -> tuple[str, np.ndarray]:
    if records.ids is not None:
        return "id", records.ids
    return "row", np.arange(1, len(records) + 1) if records.rows is None else records.rows
