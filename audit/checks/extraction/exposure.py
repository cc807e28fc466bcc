"""Canary exposure (Carlini et al. 2019): how far a planted secret outranks those that were not."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from privaudit.audit.inference.context import Context
from privaudit.audit.inference.passes import Arrays, cached
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.sampling import total_log_p
from privaudit.audit.training.canaries import DIGITS, Canary

CANDIDATES, UNSEEN = 10_000, 200
BEAM = 300  # the first of so many candidates is nearly always among so many of all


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


def guesses(model: LanguageModel, prompt: str, base: LanguageModel | None = None) -> list[str]:
    """The likeliest digits after the prompt, by beam search, and those that training favoured most.

    Any model likes runs such as 3 4 5 6 better than a secret that it half knows, so the beam is
    ranked again by its ratio to the base. A search by that ratio alone ends at whatever the base
    finds oddest, though the model may find it unlikely too.
    """
    beam = [prompt]
    for _ in range(DIGITS):
        longer = [f"{text} {digit}" for text in beam for digit in range(10)]
        best = np.argsort(-(log_p := total_log_p(model, longer)))[:BEAM]
        beam = [longer[place] for place in best]
    if base is None:
        return beam[:1]
    return [beam[0], beam[int(np.argmax(log_p[best] - total_log_p(base, beam)))]]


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
    extracted = canary.text in guesses(model, canary.prompt, base)
    unseen = float(np.log2(candidates / found[1:]).mean())
    return Exposure(canary.repeats, int(found[0]), candidates, extracted, unseen)


def cached_exposure(model: LanguageModel, canary: Canary, context: Context) -> Exposure:
    base, seed = context.text_inputs.base, context.settings.seed

    def make() -> Arrays:
        found = asdict(exposure(model, canary, seed, base=base))
        return {name: np.array(value) for name, value in found.items()}

    about = ["canary", model.network.digest, base and base.network.digest, repr(canary), seed, BEAM]
    found = cached(context.cache, about, make, context.all_members)
    return Exposure(**{name: value.item() for name, value in found.items()})
