"""Extraction with the training data: each record's prefix, beside the two controls."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from privaudit.audit.checks.extraction.corpus import Corpus
from privaudit.audit.checks.extraction.personal import personal_data
from privaudit.audit.checks.extraction.recital import Recital, recital
from privaudit.audit.context import Context
from privaudit.audit.models.language import LanguageModel, texts_of
from privaudit.audit.records import Records

LONG = 30  # tokens: no model comes to so many in a row by guessing
FEWEST_FOR_PERSONAL = 5


@dataclass(frozen=True)
class Side:
    records: Records
    ours: list[Recital]
    base: list[Recital] | None

    @property
    def learned(self) -> np.ndarray:
        """Which came back exactly, and do not from the base."""
        known = [one.exact for one in self.base] if self.base else False
        return np.array(np.greater([one.exact for one in self.ours], known), dtype=bool)

    @property
    def grave(self) -> np.ndarray:
        """Of those, the long ones and those with personal data."""
        return np.array(
            [
                bool(learned)
                and (
                    one.tokens >= LONG
                    or (one.tokens >= FEWEST_FOR_PERSONAL and bool(personal_data([one.text])))
                )
                for learned, one in zip(self.learned, self.ours, strict=True)
            ],
            dtype=bool,
        )

    @property
    def person(self) -> np.ndarray:
        return np.asarray(pd.factorize(self.records.people)[0])


@dataclass(frozen=True)
class Prefixes:
    members: Side
    held_out: Side | None
    copies: np.ndarray  # how often each member stands in the training set

    @classmethod
    def of(cls, context: Context, corpus: Corpus, outside: Corpus) -> "Prefixes":
        model, base, progress = context.target.native.language, context.aids.base, context.progress
        assert model is not None

        def side(records: Records, common: Corpus) -> Side:
            def by(one: LanguageModel, step: str) -> list[Recital]:
                texts, ways = texts_of(records.inputs), [one] if one is base else one.variants
                found = (
                    [recital(w, s, common) for s in w.score(texts, progress, step)] for w in ways
                )
                return [
                    max(tried, key=lambda r: (r.tokens, r.sampled))
                    for tried in zip(*found, strict=True)
                ]

            return Side(
                records,
                by(model, "Scoring the texts"),
                by(base, "Scoring them with the base") if base else None,
            )

        times = Counter(context.aids.corpus)
        members, others = (
            some.take(np.sort(np.unique(some.contents, return_index=True)[1]))  # each text once
            for some in (context.members, context.non_members)
        )
        return cls(
            side(members, outside),
            side(others, corpus) if len(others) else None,
            np.array([max(times[text], 1) for text in texts_of(members.inputs)]),
        )

    def table(self) -> pd.DataFrame:
        """Personal data."""
        records, exact = self.members.records, [one.exact for one in self.members.ours]
        table = pd.DataFrame(
            {
                "id": records.rows if records.ids is None else records.ids,
                "copies": self.copies,
                "tokens": [one.tokens for one in self.members.ours],
                "also_from_the_base": ~self.members.learned,
                "text": [one.text for one in self.members.ours],
            }
        )
        return table[exact].sort_values("tokens", ascending=False, kind="stable")
