"""Scores that were recorded beforehand, standing in for the model that gave them.

A record carries only a ticket for its scores, which is drawn by lot. So nothing that reads the
records can learn the scores, or whether one is a member, from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Inputs, Records, join_inputs
from privaudit.audit.schema.errors import NotApplicable

TICKET = "(ticket for the scores)"  # a column of the inputs, and one of their identifiers


@dataclass
class RecordedScores:
    columns: tuple[str, ...]  # of the files
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # by ticket
    known: np.ndarray | None = None  # the digests of the inputs that they are the answers to

    def tickets_for(self, tables: Sequence[pd.DataFrame]) -> list[np.ndarray]:
        """Keep the tables of scores, and give a ticket for each row of each."""
        ends = np.cumsum([len(table) for table in tables])
        tickets = np.random.default_rng(0).permutation(ends[-1])
        self.scores = pd.concat(tables).set_axis(tickets)
        return np.split(tickets, ends[:-1])

    def seal(self, parts: Sequence[Inputs]) -> None:
        """From now on refuse any other inputs: a changed record would keep its ticket."""
        self.known = np.concatenate([_digests(one) for one in (*parts, join_inputs(parts))])

    def __call__(self, inputs: Any) -> Any:
        if self.known is not None and not np.isin(_digests(inputs), self.known).all():
            raise NotApplicable(
                "It asks about changed or made-up records, and scores in columns have no answer "
                "for those."
            )
        found = self.scores.loc[inputs[TICKET].to_numpy()].reset_index(drop=True)
        return found.iloc[:, 0].to_numpy() if found.shape[1] == 1 else found


def _digests(inputs: Inputs) -> np.ndarray:
    return Records(inputs, np.zeros(len(inputs))).contents


def has_tickets(records: Records) -> bool:
    return TICKET in records.identifiers


def without_tickets(inputs: Any) -> Any:
    return inputs.drop(columns=TICKET, errors="ignore")


def to_train_on(records: Records) -> Records:
    """The records as a recipe gets them."""
    if not has_tickets(records):
        return records
    others = tuple(name for name in records.identifiers if name != TICKET)
    return replace(records, inputs=without_tickets(records.inputs), identifiers=others)
