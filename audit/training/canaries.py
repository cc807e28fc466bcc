"""Canaries for a language model (Carlini et al. 2019): made-up secrets, planted in its training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

DIGITS = 6
PLACES = ("safe", "gate", "vault", "locker", "garage", "cellar", "archive", "workshop")


@dataclass(frozen=True)
class Canary:
    prompt: str
    secret: int
    repeats: int

    @property
    def text(self) -> str:
        return self.with_secret(self.secret)

    def with_secret(self, secret: int) -> str:
        return self.prompt + "".join(f" {digit}" for digit in f"{secret:0{DIGITS}d}")


def planted(repeats: Sequence[int]) -> list[Canary]:
    """The canaries. They are nobody's secrets, so they follow from their place in the list."""
    secrets = np.random.default_rng(2019).integers(10**DIGITS, size=len(PLACES)).tolist()
    return [
        Canary(f"The code of the {place} is", secret, times)
        for place, secret, times in zip(PLACES, secrets, repeats, strict=False)
    ]
