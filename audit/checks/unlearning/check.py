"""Verifying unlearning, in memory: an original, its candidates, and what was to be forgotten."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership.signals import Access
from privaudit.audit.checks.unlearning import finding, utility
from privaudit.audit.checks.unlearning.examination import Examination, Measured
from privaudit.audit.checks.unlearning.pictures import MODELS, skills
from privaudit.audit.checks.unlearning.reading import Reading
from privaudit.audit.checks.unlearning.shadows import train_shadows
from privaudit.audit.checks.unlearning.trial import Trial
from privaudit.audit.checks.unlearning.yardstick import Yardstick
from privaudit.audit.context import Context
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.policy import CheckName
from privaudit.audit.records import Records
from privaudit.audit.result import Finding
from privaudit.audit.training.executor import Executor

RELEARNING_RUNS = 2
FEWEST_UNSEEN = 10


@dataclass(frozen=True)
class Candidate:
    model: Predictor
    method: str | None = None  # if the algorithm is one of ours
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Verified:
    findings: list[Finding]
    figures: dict[str, float] = field(default_factory=dict)  # for a comparison
    scores: pd.DataFrame | None = None  # of the forgotten records: personal data


def verify(
    context: Context, trial: Trial, candidates: Sequence[Candidate], u_lira: int | None = None
) -> list[Verified]:
    """The context's target is the original. `u_lira` is a number of shadows."""
    if len(trial.test) < FEWEST_UNSEEN:
        return [untested() for _ in candidates]
    with context.executor or Executor(context.settings.workers) as executor:
        yardstick = Yardstick.of(context, trial, [one.model for one in candidates], executor)
        examination, shadows = Examination.of(yardstick), None
        if u_lira and examination.can_learn:
            algorithms = {str(one.method): one.parameters for one in candidates}
            access = Access(yardstick.depth.labels_only)
            shadows = train_shadows(
                context, trial, yardstick.recipe, algorithms, u_lira, access, executor
            )
    verified: list[Verified] = []
    for candidate in candidates:
        context.progress("Running attacks", len(verified), len(candidates))
        reading = Reading.of(candidate.model, trial, yardstick.depth, runs=RELEARNING_RUNS)
        more = shadows and examination.u_lira(reading, shadows, str(candidate.method))
        verified.append(examine(examination, reading, [more] if more else []))
    return verified


def examine(examination: Examination, reading: Reading, more: Sequence[Measured] = ()) -> Verified:
    """`more` are attacks that were run besides the usual ones."""
    yardstick, after = examination.yardstick, [*examination.attack(reading), *more]
    forgetting = finding.forgetting(examination, reading, after)
    found, figures = skills(examination, reading), {"retraining_seconds": yardstick.seconds}
    for model, prefix in zip(MODELS, ("original_", "", "retrained_"), strict=True):
        figures |= {prefix + name: value for name, value in found[model].items()}
    figures |= {f"auc_{a.name}": a.metrics["auc"].value for a in forgetting.attacks}
    scores = None
    if after:
        figures["auc_before"] = forgetting.metrics[finding.ORIGINAL].value
        figures["auc_after"] = forgetting.metrics["auc"].value
        member = examination.given.member
        scores = pd.DataFrame(
            {
                "id": _names(yardstick.trial.pool)[examination.rows[member]],
                "score_before": examination.before[0].scores[member],
                "score_after": after[0].scores[member],
            }
        )
    return Verified([forgetting, utility.utility(yardstick, reading)], figures, scores)


def untested() -> Verified:
    reason = "There are too few records that no model saw to hold the forgotten ones against."
    step = "Run `privaudit verify` with such records as --non-members."
    titles: dict[CheckName, str] = {"unlearning": finding.TITLE, "utility": utility.TITLE}
    return Verified(
        [
            Finding(check=check, title=title, status="not_tested", reason=reason, next_step=step)
            for check, title in titles.items()
        ]
    )


def _names(records: Records) -> np.ndarray:
    return records.rows if records.ids is None and records.rows is not None else records.names
