"""Extraction with the training data: each record's prefix, beside the two controls."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from privaudit.audit.checks.extraction.corpus import Corpus
from privaudit.audit.checks.extraction.recital import Recital, recitals
from privaudit.audit.data.records import Records
from privaudit.audit.data.texts import texts_of
from privaudit.audit.inference.context import Context
from privaudit.audit.models.language import LanguageModel


@dataclass(frozen=True)
class TextSet:
    records: Records
    ours: list[Recital]
    base: list[Recital] | None
    learned: list[Recital]  # ours, without what the base gives of the same text

    @classmethod
    def of(
        cls, model: LanguageModel, context: Context, records: Records, common: Corpus
    ) -> "TextSet":
        base, texts = context.text_inputs.base, texts_of(records.inputs)
        ours = recitals(model, texts, [common], context.progress, "Scoring the texts")
        if base is None:
            return cls(records, ours, None, ours)
        known = recitals(base, texts, [common], context.progress, "Scoring them with the base")
        learned = [
            recitals(model, [text], [common, theirs.text])[0] if one.exact and theirs.exact else one
            for text, one, theirs in zip(texts, ours, known, strict=True)
        ]
        return cls(records, ours, known, learned)

    @property
    def exact(self) -> np.ndarray:
        return np.array([one.exact for one in self.learned], dtype=bool)

    @property
    def grave(self) -> np.ndarray:
        return np.array([one.grave for one in self.learned], dtype=bool)


@dataclass(frozen=True)
class Prefixes:
    members: TextSet
    held_out: TextSet | None
    copies: np.ndarray  # how often each member stands in the training set

    @classmethod
    def of(
        cls, model: LanguageModel, context: Context, members: Records, held_out: Records
    ) -> "Prefixes":
        """Each side's phrases are looked up in equally many texts of the other, so that the two
        rates compare."""
        times, texts = Counter(context.text_inputs.corpus), texts_of(members.inputs)
        size = min(len(members), len(held_out))
        ours, theirs = (Corpus(texts_of(some.sample(size).inputs)) for some in (members, held_out))
        return cls(
            TextSet.of(model, context, members, theirs),
            TextSet.of(model, context, held_out, ours) if len(held_out) else None,
            np.array([max(times[text], 1) for text in texts]),
        )

    def table(self) -> pd.DataFrame:
        """List the recited texts, which are personal data."""
        records, exact = self.members.records, [one.exact for one in self.members.ours]
        table = pd.DataFrame(
            {
                "id": records.rows if records.ids is None else records.ids,
                "copies": self.copies,
                "tokens": [one.own for one in self.members.ours],
                "also_from_the_base": ~self.members.exact,
                "text": [one.text for one in self.members.ours],
            }
        )
        return table[exact].sort_values("tokens", ascending=False, kind="stable")
