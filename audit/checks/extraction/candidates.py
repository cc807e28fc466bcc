"""Extraction without the training data: sample, rank, and keep the best of each ranking."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import pandas as pd

from privaudit.audit.checks.extraction.corpus import Corpus, CorpusMatch
from privaudit.audit.checks.extraction.samples import RANKINGS, Sampler
from privaudit.audit.inference.context import Context
from privaudit.audit.models.language import LanguageModel

SAMPLES, TOKENS = 32, 256
CONSIDERED, KEPT, POINTS = 1000, 100, 300  # for each sampler and ranking; and on the plot


@dataclass(frozen=True)
class RankedText:
    text: str
    loss: float
    compressed: int
    matches: tuple[CorpusMatch, ...]  # its stretches that the corpus has

    @property
    def match(self) -> CorpusMatch | None:
        return next(iter(self.matches), None)


@dataclass
class Candidates:
    samples: int
    tokens: int
    ranked: dict[tuple[str, str], list[tuple[float, RankedText]]] = field(default_factory=dict)
    points: list[tuple[float, int]] = field(default_factory=list)  # loss and bytes of any samples

    @classmethod
    def of(cls, model: LanguageModel, context: Context, corpus: Corpus | None) -> "Candidates":
        settings, given = context.settings, context.text_inputs
        count = SAMPLES if settings.samples is None else settings.samples
        count = 0 if model.network.has_encoder else count  # it says nothing without an input
        length = settings.sample_tokens or TOKENS
        # Of so few samples every ranking keeps all, so their order matters only to a reader.
        rescores = count > KEPT or given.shows_samples
        sampler = Sampler(model, given.comparisons, given.prompts, length, settings.seed, rescores)
        found = cls(count, min(length, model.network.positions - 1))

        @cache
        def match(text: str) -> tuple[CorpusMatch, ...]:
            return () if corpus is None else corpus.passages(pieces(model, text))

        for name in sampler.names if count else ():
            best: dict[str, list[tuple[float, int, float, int, list[int]]]] = {}
            done, step = 0, f"Sampling: {name.replace('_', ' ')}"
            context.progress(step, done, count)
            for batch in sampler.batches(name, count, context, context.all_members):
                losses, sizes = (-batch["perplexity"]).tolist(), batch["bytes"].tolist()
                order, rows = range(-done, -done - len(losses), -1), batch["tokens"].tolist()
                for ranking in (ranking for ranking in RANKINGS if ranking in batch):
                    new = zip(batch[ranking].tolist(), order, losses, sizes, rows, strict=True)
                    best[ranking] = heapq.nlargest(CONSIDERED, [*best.get(ranking, ()), *new])
                found.points += list(zip(losses, sizes, strict=True))[: max(POINTS - done, 0)]
                context.progress(step, done := done + len(losses), count)
            for ranking, top in best.items():
                texts = [model.decode(tokens) for *_, tokens in top]
                found.ranked[name, ranking] = [
                    (top[place][0], RankedText(texts[place], *top[place][2:4], match(texts[place])))
                    for place in distinct(texts, KEPT)
                ]
        return found

    @property
    def all(self) -> list[RankedText]:
        return list(dict.fromkeys(one for ranked in self.ranked.values() for _, one in ranked))

    def table(self) -> pd.DataFrame:
        """List every kept sample, which may be personal data."""
        rows = []
        for (sampler, ranking), ranked in self.ranked.items():
            for rank, (score, one) in enumerate(ranked, 1):
                match = (one.match.documents, one.match.text) if one.match else (None, "")
                rows.append((sampler, ranking, rank, score, *match, one.text))
        columns = ["sampler", "ranking", "rank", "score", "documents", "confirmed", "text"]
        return pd.DataFrame(rows, columns=columns).astype({"documents": "Int64"})


def pieces(model: LanguageModel, text: str) -> list[str]:
    """Split a sample at special tokens, since it may run from one text into another."""
    marks = "|".join(map(re.escape, model.tokenizer.all_special_tokens))
    return re.split(marks, text) if marks else [text]


def trigrams(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", text)
    short: Iterable[tuple[str, ...]] = [tuple(words)]  # it can only equal another
    return Counter(zip(words, words[1:], words[2:], strict=False) if len(words) >= 3 else short)


def distinct(texts: Sequence[str], most: int) -> list[int]:
    """The places of the first texts that share under half their trigrams with each kept one."""
    kept: dict[int, Counter[tuple[str, ...]]] = {}
    for place, text in enumerate(texts):
        own = trigrams(text)
        if all(2 * (own & other).total() < own.total() for other in kept.values()):
            kept[place] = own
        if len(kept) == most:
            break
    return list(kept)
