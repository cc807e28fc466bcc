"""Membership attacks on a language model. They need no training: its base is the reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from privaudit.audit.attacks.learned import LEARNED
from privaudit.audit.attacks.thresholds import LOSS
from privaudit.audit.inference.attack import Attack, Columns, from_target
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.stats.tuning import Choice
from privaudit.audit.tasks.language import SHARES

NEEDS_BASE = "It needs the model's base, or another to compare. Give --base."
EVERY_TURN = "every turn/"  # before the name of a signal that is not of the answers alone


def _ratio(name: str, title: str, above: str, below: str) -> Attack:
    def prepare(evidence: Evidence, seed: int) -> Columns:
        if above not in evidence.target:
            raise NotApplicable(NEEDS_BASE)
        return {"score": np.log(evidence.target[above] / evidence.target[below])}

    return Attack(name, title, "Carlini et al. 2021", "scores", prepare)


def _of_gains(name: str, title: str, paper: str) -> Attack:
    def prepare(evidence: Evidence, seed: int) -> Columns:
        if name not in evidence.target:
            has_base = "reference_total" in evidence.target
            raise NotApplicable("It needs a base with the same tokens." if has_base else NEEDS_BASE)
        return {"score": evidence.target[name]}

    return Attack(name, title, paper, "scores", prepare)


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
    logs = [np.log(signals[name]) for name in ("loss", "total", "zlib")]
    columns = [*logs, signals["min_k"], np.arcsinh(signals["min_k_plus"])]
    columns.append(logs[2] - logs[1])
    if "reference_total" in signals:
        columns += [np.log(signals["reference_total"]) - logs[1], signals["reference_loss"]]
        columns.append(signals["reference_loss"] - signals["loss"])
        columns.append(signals["min_k"] - signals["reference_min_k"])
        columns += [signals["ez_mia"].clip(-3, 5), signals["wbc"]]
        columns += [signals["gains_by_kind"], signals["kinds_of_token"]]
    if "info_rmia" in signals:
        columns.append(np.tanh(signals["info_rmia"]))
    numbers = np.column_stack(columns).astype(np.float32)
    return {"smooth": numbers, "rough": numbers}


def on_every_turn(attack: Attack) -> Attack:
    """The attack for a model that may have learned the other turns too, besides the answers.

    A learner gets the columns of both, and any other attack is tuned to use one or the other.
    """

    def prepare(evidence: Evidence, seed: int) -> Columns:
        named = evidence.target.items()
        wider = {k.removeprefix(EVERY_TURN): one for k, one in named if k.startswith(EVERY_TURN)}
        views = evidence, replace(evidence, target=evidence.target | wider)
        answers, every = (attack.prepare(one, seed) for one in views)
        if attack.learn is not None:
            return {name: np.hstack([answers[name], every[name]]) for name in answers}
        return {name: np.stack([answers[name], every[name]], axis=-1) for name in answers}

    def score(columns: Columns, turns: str, **others: Any) -> np.ndarray:
        chosen = {name: one[..., int(turns == "all")] for name, one in columns.items()}
        return attack.score(chosen, **others)

    if attack.learn is not None:
        return replace(attack, prepare=prepare)
    space = {**attack.space, "turns": Choice(("answers", "all"))}
    return replace(attack, prepare=prepare, score=score, space=space)


# The first is the headline.
TEXT_ATTACKS = {
    attack.name: attack
    for attack in (
        replace(LEARNED, prepare=_features, references=0),
        _of_gains("ez_mia", "EZ-MIA", "arXiv 2601.12104"),
        _of_gains("wbc", "Window-based comparison", "arXiv 2601.02751"),
        _of_gains("info_rmia", "InfoRMIA, by token", "InfoRMIA"),
        _ratio("reference", "Ratio to the base model", "reference_total", "total"),
        _min_k("min_k_plus", "Min-K%++", "Zhang et al. 2025"),
        _min_k("min_k", "Min-K%", "Shi et al. 2024"),
        _ratio("zlib", "Ratio to zlib", "zlib", "loss"),
        _ratio("lowercase", "Ratio to lower case", "lowercase", "loss"),
        replace(LOSS, prepare=lambda evidence, seed: {"score": -evidence.target["loss"]}),
    )
}
