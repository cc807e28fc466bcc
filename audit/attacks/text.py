"""Membership attacks on a language model. They need no training: its base is the reference."""

from dataclasses import replace

import numpy as np

from privaudit.audit.attacks.learned import LEARNED
from privaudit.audit.attacks.thresholds import LOSS
from privaudit.audit.inference.attack import Attack, Columns, from_target
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.stats.tuning import Choice
from privaudit.audit.tasks.language import SHARES


def _ratio(name: str, title: str, above: str, below: str) -> Attack:
    def prepare(evidence: Evidence, seed: int) -> Columns:
        if above not in evidence.target:
            raise NotApplicable("It needs the model's base, or another to compare. Give --base.")
        return {"score": np.log(evidence.target[above] / evidence.target[below])}

    return Attack(name, title, "Carlini et al. 2021", "scores", prepare)


def _min_k(name: str, title: str, paper: str) -> Attack:
    return Attack(
        name,
        title,
        paper,
        "scores",
        from_target(name, "means"),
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
        columns.append(signals["reference_loss"] - signals["loss"])
        columns.append(signals["min_k"] - signals["reference_min_k"])
    numbers = np.column_stack(columns).astype(np.float32)
    return {"smooth": numbers, "rough": numbers}


# The first is the headline.
TEXT_ATTACKS = {
    attack.name: attack
    for attack in (
        replace(LEARNED, prepare=_features, references=0),
        _ratio("reference", "Ratio to the base model", "reference_total", "total"),
        _min_k("min_k_plus", "Min-K%++", "Zhang et al. 2025"),
        _min_k("min_k", "Min-K%", "Shi et al. 2024"),
        _ratio("zlib", "Ratio to zlib", "zlib", "loss"),
        _ratio("lowercase", "Ratio to lower case", "lowercase", "loss"),
        replace(LOSS, prepare=lambda evidence, seed: {"score": -evidence.target["loss"]}),
    )
}
