"""Canary exposure (Carlini et al. 2019): how far a planted secret outranks those that were not."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from privaudit.audit.inference.context import Context
from privaudit.audit.inference.passes import Arrays, cached
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.sampling import total_log_p
from privaudit.audit.training.canaries import DIGITS, Canary

CANDIDATES, UNSEEN, BEAM = 10_000, 200, 30


@dataclass(frozen=True)
class Exposure:
    repeats: int
    rank: int
    candidates: int
    extracted: bool  # a search from the prompt, among all such secrets, ends at this one
    unseen: float  # the mean exposure of secrets that were never planted

    @property
    def bits(self) -> float:
        return math.log2(self.candidates / self.rank)


def ranks(log_p: np.ndarray, among: np.ndarray) -> np.ndarray:
    """One more than the number of candidates that are at least as likely."""
    return np.asarray(1 + len(among) - np.searchsorted(np.sort(among), log_p, "left"))


def likeliest(model: LanguageModel, prompt: str, base: LanguageModel | None = None) -> str:
    """Find the likeliest digits after the prompt by beam search. Against the base, since any
    model likes runs such as 3 4 5 6, it finds what the training added."""
    beam = [prompt]
    for _ in range(DIGITS):
        longer = [f"{text} {digit}" for text in beam for digit in range(10)]
        scores = total_log_p(model, longer) - (total_log_p(base, longer) if base else 0)
        beam = [longer[place] for place in np.argsort(-scores)[:BEAM]]
    return beam[0]


def exposure(
    model: LanguageModel,
    canary: Canary,
    seed: int,
    candidates: int = CANDIDATES,
    base: LanguageModel | None = None,
) -> Exposure:
    rng = np.random.default_rng([seed, canary.secret])
    offsets = 1 + rng.choice(10**DIGITS - 1, candidates + UNSEEN, replace=False)
    others = (canary.secret + offsets) % 10**DIGITS
    log_p = total_log_p(model, [canary.with_secret(secret) for secret in (canary.secret, *others)])
    found = ranks(log_p[: 1 + UNSEEN], log_p[1 + UNSEEN :])
    extracted = any(likeliest(model, canary.prompt, one) == canary.text for one in (None, base))
    unseen = float(np.log2(candidates / found[1:]).mean())
    return Exposure(canary.repeats, int(found[0]), candidates, extracted, unseen)


def cached_exposure(model: LanguageModel, canary: Canary, context: Context) -> Exposure:
    base, seed = context.text_inputs.base, context.settings.seed

    def make() -> Arrays:
        found = asdict(exposure(model, canary, seed, base=base))
        return {name: np.array(value) for name, value in found.items()}

    about = ["canary", model.network.digest, base and base.network.digest, repr(canary), seed]
    found = cached(context.cache, about, make, context.all_members)
    return Exposure(**{name: value.item() for name, value in found.items()})
