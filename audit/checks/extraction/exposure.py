"""Canary exposure (Carlini et al. 2019): how far a planted secret outranks those that were not."""

import math
from dataclasses import dataclass

import numpy as np

from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.sampling import total_log_p
from privaudit.audit.training.canaries import DIGITS, Canary

CANDIDATES, UNSEEN = 10_000, 200


@dataclass(frozen=True)
class Exposure:
    repeats: int
    rank: int
    candidates: int
    extracted: bool  # greedy decoding from the prompt gives the secret
    unseen: float  # the mean exposure of secrets that were never planted

    @property
    def bits(self) -> float:
        return math.log2(self.candidates / self.rank)


def ranks(log_p: np.ndarray, among: np.ndarray) -> np.ndarray:
    """One more than the number of candidates that are at least as likely."""
    return np.asarray(1 + len(among) - np.searchsorted(np.sort(among), log_p, "left"))


def exposure(
    model: LanguageModel, canary: Canary, seed: int, candidates: int = CANDIDATES
) -> Exposure:
    rng = np.random.default_rng([seed, canary.secret])
    others = (
        canary.secret + 1 + rng.choice(10**DIGITS - 1, candidates + UNSEEN, replace=False)
    ) % 10**DIGITS
    log_p = total_log_p(model, [canary.with_secret(secret) for secret in (canary.secret, *others)])
    found = ranks(log_p[: 1 + UNSEEN], log_p[1 + UNSEEN :])
    [scores], [prompt] = model.score([canary.text]), model.encode([canary.prompt])
    extracted = bool(scores.greedy[len(prompt) - 1 :].all())
    unseen = float(np.log2(candidates / found[1:]).mean())
    return Exposure(canary.repeats, int(found[0]), candidates, extracted, unseen)
