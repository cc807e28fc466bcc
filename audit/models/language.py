"""A causal language model, and what it makes of each token of a text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from privaudit.audit.compute.devices import choose_device
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Inputs
from privaudit.audit.data.texts import UNSCORED, texts_of
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError

TOP_K = 40
LONGEST_WINDOW = 2048  # a longer one would cost more memory than it adds
LOGITS_AT_ONCE = 40_000_000
TEXTS_TO_TRY = 32
MOST_REMEMBERED = 20_000  # texts whose scores are kept


class Scores(NamedTuple):
    """What a model makes of each token that has another before it."""

    tokens: np.ndarray
    log_p: np.ndarray
    standardised: np.ndarray  # by the mean and spread of log p over the vocabulary there
    greedy: np.ndarray  # whether it is the likeliest token
    sampled: np.ndarray  # its log p when sampling among the TOP_K likeliest

    @property
    def loss(self) -> float:
        """The loss per token. A text with no token to score is taken to be wholly unexpected."""
        return -float(self.log_p.mean()) if len(self.log_p) else UNSCORED


class Window(NamedTuple):
    text: int
    tokens: Sequence[int]
    skip: int  # its first scores belong to the window before


def windows(tokens: Sequence[int], length: int) -> Iterator[tuple[Sequence[int], int]]:
    """Cut into windows that overlap by half, so that each token is scored once, with context."""
    yield tokens[:length], 0
    for end in range(length, len(tokens), stride := length // 2):
        yield tokens[end + stride - length : end + stride], length - stride - 1


@dataclass(frozen=True)
class LanguageModel:
    module: Any
    tokenizer: Any
    name: str = ""
    base: str | None = None  # the model that it was fine-tuned from, if its files say
    starts: bool = True  # whether texts begin with the start token
    settled: bool = False  # that is known, and not to be tried out
    window: int = LONGEST_WINDOW  # long texts are cut as in its training, if that is known
    _scores: dict[str, Scores] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, module: Any, tokenizer: Any, device: str | None, **about: Any) -> "LanguageModel":
        if not tokenizer("Some words.", add_special_tokens=False)["input_ids"]:
            raise InputError("The model comes without its tokenizer. Save that to the same place.")
        place = choose_device(device)
        # Half precision is slow on a CPU. Scores are in single precision anywhere.
        module = module.to(place, torch.float32) if place.type == "cpu" else module.to(place)
        model = cls(module.eval(), tokenizer, **about)
        if model.looks_ahead():
            raise InputError(
                f"This {type(module).__name__} sees the tokens that it is to predict, so it is no "
                "causal language model and cannot be audited as one."
            )
        return model

    @property
    def trial_tokens(self) -> torch.Tensor:
        """Two short rows that differ only in their last token."""
        rows = [[1, 2, 3, 4], [1, 2, 3, 5]]
        return torch.tensor(rows, device=self.device) * (len(self.tokenizer) // 6)

    @torch.no_grad()
    def looks_ahead(self) -> bool:
        """Whether it sees later tokens, as BERT and XLNet do despite their causal names."""
        logits = self.module(input_ids=self.trial_tokens, use_cache=False).logits
        return not self.agree(*logits[:, :-1].float().log_softmax(dim=2))

    def agree(self, log_p: torch.Tensor, others: torch.Tensor) -> bool:
        """Whether two passes differ by no more than the rounding of the model's precision."""
        apart = (log_p - others).nan_to_num().abs().mean()
        return bool(apart <= torch.finfo(self.module.dtype).eps ** 0.5)

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @cached_property
    def positions(self) -> int:
        config = self.module.config.get_text_config()
        return int(min(getattr(config, "max_position_embeddings", LONGEST_WINDOW), LONGEST_WINDOW))

    @property
    def context(self) -> int:
        return min(self.positions, self.window)

    @property
    def start(self) -> int:
        ids = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, 0)
        return int(next(one for one in ids if one is not None))

    def native(self) -> Native:
        """The model with its loss on each text for an answer."""

        def losses(inputs: Inputs) -> np.ndarray:
            return np.array([one.loss for one in self.score(texts_of(inputs))])

        native = Native(self.module, losses, "values", language=self, tasks=("language",))
        return replace(native, libraries=("torch", "transformers"))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = (
            self.tokenizer(list(texts), add_special_tokens=False, verbose=False) if texts else {}
        )
        return [[self.start] * self.starts + one for one in encoded.get("input_ids", [])]

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def as_trained(self, inputs: Inputs) -> "LanguageModel":
        """Try out whether it had a start token. A mistake shifts all positions, and hides leaks."""
        if self.settled:
            return self
        texts, (first, bare) = texts_of(inputs), (replace(self, starts=s) for s in (True, False))
        some = [text[:400] for text in texts[:: len(texts) // TEXTS_TO_TRY + 1]]
        started = sum(one.log_p[1:].sum() for one in first.score_tokens(first.encode(some)))
        plain = sum(one.log_p.sum() for one in bare.score_tokens(bare.encode(some)))
        return bare if plain > started else first

    @cached_property
    def variants(self) -> list["LanguageModel"]:
        """The model with and without a guessed start token: a few memorised texts sway no guess."""
        return [self] if self.settled else [self, replace(self, starts=not self.starts)]

    def score(
        self, texts: Sequence[str], progress: Progress = quiet, step: str = ""
    ) -> list[Scores]:
        """Score the texts and remember them, since every check asks about the same ones."""
        new = [text for text in dict.fromkeys(texts) if text not in self._scores]
        found = dict(zip(new, self.score_tokens(self.encode(new), progress, step), strict=True))
        if len(self._scores) < MOST_REMEMBERED:
            self._scores.update(found)
        return [found[text] if text in found else self._scores[text] for text in texts]

    @torch.inference_mode()
    def score_tokens(
        self,
        texts: Sequence[Sequence[int]],
        progress: Progress = quiet,
        step: str = "",
        *,
        whole: bool = True,
    ) -> list[Scores]:
        """Score in batches of like length. Without `whole`, only `log_p` is filled in."""
        parts = [
            Window(place, *window)
            for place, tokens in enumerate(texts)
            for window in windows(tokens, self.context)
            if len(tokens) > 1
        ]
        found: dict[int, list[np.ndarray]] = {}
        for batch in self._batches(parts):
            if step:
                progress(step, len(found), len(parts))
            rows = [torch.tensor(parts[number].tokens) for number in batch]
            # Padding on the right is never seen by the tokens before it.
            padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)
            logits = self.module(input_ids=padded[:, :-1], use_cache=False).logits
            for number, row, tokens in zip(batch, logits, padded, strict=True):
                skip, end = parts[number].skip, len(parts[number].tokens) - 1
                found[number] = _of_logits(row[skip:end], tokens[skip + 1 : end + 1], whole)
        empty = Scores(np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(0, bool), np.zeros(0))
        scores = [empty] * len(texts)
        for text, numbers in groupby(range(len(parts)), lambda number: parts[number].text):
            columns = zip(*(found[number] for number in numbers), strict=True)
            scores[text] = Scores(*map(np.concatenate, columns))
        return scores

    def _batches(self, parts: Sequence[Window]) -> Iterator[list[int]]:
        room = LOGITS_AT_ONCE * (1 if self.device.type == "cpu" else 16) // len(self.tokenizer)
        waiting = sorted(range(len(parts)), key=lambda number: -len(parts[number].tokens))
        start = 0
        while start < len(waiting):
            size = max(min(room // len(parts[waiting[start]].tokens), 256), 1)
            yield waiting[start : start + size]
            start += size


def _of_logits(logits: torch.Tensor, tokens: torch.Tensor, whole: bool) -> list[np.ndarray]:
    log_p = logits.float().log_softmax(dim=1)
    own = log_p.gather(1, tokens[:, None])[:, 0]
    columns = [tokens, own, own[:0], own[:0].bool(), own[:0]]
    if whole:
        top = log_p.topk(min(TOP_K, log_p.shape[1])).values
        weighted = log_p.clamp_(min=-1e4).exp() * log_p
        mean = weighted.sum(dim=1)
        spread = (weighted.mul_(log_p).sum(dim=1) - mean**2).clamp(min=1e-6).sqrt()
        sampled = (own - top.logsumexp(dim=1)).where(own >= top[:, -1], -math.inf)
        columns[2:] = (own - mean) / spread, own >= top[:, 0], sampled
    return [column.cpu().numpy() for column in columns]
