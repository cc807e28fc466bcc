"""Membership attacks on a language model. They need no training: its base is the reference."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from privaudit.audit.checks.membership.attack import Attack, Columns
from privaudit.audit.checks.membership.attacks.learned import LEARNED
from privaudit.audit.checks.membership.evidence import Evidence
from privaudit.audit.errors import NotApplicable
from privaudit.audit.tuning import Choice

if TYPE_CHECKING:
    from privaudit.audit.models.language import Scores

SHARES = (0.2, 0.1, 0.3, 0.5, 0.7)  # of a text's tokens, for Min-K%
SMALLEST_LOSS = 1e-3


def lowest(values: np.ndarray, share: float) -> float:
    """The mean of that share of the values, from the lowest, and of at least one."""
    kept = np.sort(values)[: max(int(share * len(values)), 1)]
    return float(kept.mean()) if len(kept) else -20.0


def compressed(text: str) -> int:
    return len(zlib.compress(text.encode(errors="replace")))


def of_tokens(scores: Sequence["Scores"]) -> Columns:
    """What one model's scores say of each text."""
    loss = np.array([one.loss for one in scores])
    return {
        "loss": np.maximum(loss, SMALLEST_LOSS),
        "total": np.maximum(loss * [max(len(one.log_p), 1) for one in scores], SMALLEST_LOSS),
        "min_k": np.array([[lowest(one.log_p, share) for share in SHARES] for one in scores]),
        "min_k_plus": np.array([[lowest(one.standardised, s) for s in SHARES] for one in scores]),
    }


def _ratio(above: str, below: str) -> Callable[[Evidence, int], Columns]:
    def prepare(evidence: Evidence, seed: int) -> Columns:
        if above not in evidence.target:
            raise NotApplicable("It needs the model's base, or another to compare. Give --base.")
        return {"score": np.log(evidence.target[above] / evidence.target[below])}

    return prepare


def _min_k(name: str, title: str, paper: str) -> Attack:
    return Attack(
        name,
        title,
        paper,
        "scores",
        lambda evidence, seed: {"means": evidence.target[name]},
        score=lambda columns, share: columns["means"][:, SHARES.index(share)],
        space={"share": Choice(SHARES)},
    )


def _features(evidence: Evidence, seed: int) -> Columns:
    signals = evidence.target
    logs = [np.log(signals[name]) for name in ("loss", "total", "zlib", "lowercase")]
    columns = [*logs, signals["min_k"], np.arcsinh(signals["min_k_plus"])]
    columns += [logs[2] - logs[1], logs[3] - logs[0]]
    if "reference_total" in signals:
        columns += [np.log(signals["reference_total"]) - logs[1], signals["reference_loss"]]
        columns += [
            signals["reference_loss"] - signals["loss"],
            signals["min_k"] - signals["reference_min_k"],
        ]
    numbers = np.column_stack(columns).astype(np.float32)
    return {"smooth": numbers, "rough": numbers}


PAPER = "Carlini et al. 2021"
# The first is the headline.
TEXT_ATTACKS = {
    attack.name: attack
    for attack in (
        replace(LEARNED, prepare=_features, references=0),
        Attack(
            "reference",
            "Ratio to the base model",
            PAPER,
            "scores",
            _ratio("reference_total", "total"),
        ),
        _min_k("min_k_plus", "Min-K%++", "Zhang et al. 2025"),
        _min_k("min_k", "Min-K%", "Shi et al. 2024"),
        Attack("zlib", "Ratio to zlib", PAPER, "scores", _ratio("zlib", "loss")),
        Attack("lowercase", "Ratio to lower case", PAPER, "scores", _ratio("lowercase", "loss")),
        Attack(
            "loss",
            "Loss threshold",
            "Yeom et al. 2018",
            "scores",
            lambda e, _: {"score": -e.target["loss"]},
        ),
    )
}
