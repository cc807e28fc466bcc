"""U-LiRA's shadows: each learns half of the tested records, and then forgets them by the method."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from privaudit.audit.checks.unlearning.trial import ForgettingTrial
from privaudit.audit.data.records import Records, join
from privaudit.audit.flavors.clone import tolerate_new_categories
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached
from privaudit.audit.inference.scoring import thin
from privaudit.audit.inference.signals import VERSION, Access, measure
from privaudit.audit.tasks.task import Signals
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed
from privaudit.audit.unlearning.method import UnlearnRequest
from privaudit.audit.unlearning.table import METHODS

Algorithms = Mapping[str, Mapping[str, Any]]  # each method's name, and its parameters


@dataclass(frozen=True)
class Shadows:
    rows: np.ndarray  # of the trial's pool: as many outsiders as forgotten records
    inside: np.ndarray  # whether each shadow learned and forgot each of those
    confidence: dict[str, np.ndarray]  # by method: record, shadow, view


def train_shadows(
    context: Context,
    trial: ForgettingTrial,
    recipe: Recipe,
    algorithms: Algorithms,
    count: int,
    access: Access,
) -> Shadows:
    """Train the shadows. Each forgets some records, or the method's own traces would show."""
    member = trial.truth.member
    rows = thin(np.arange(len(member)), member, min(member.sum(), (~member).sum()), trial.seed)
    records, device = trial.pool.take(rows), context.settings.device
    halves = [records.draw(f"shadow pair {n // 2}", trial.seed) < 0.5 for n in range(count)]
    inside = np.column_stack([half == number % 2 for number, half in enumerate(halves)])
    common = (VERSION, trial.retain.digest, records.digest, trial.label, trial.seed, repr(access))
    how = (recipe.fingerprint, recipe.task.classes, {k: dict(v) for k, v in algorithms.items()})

    def job(number: int) -> "partial[Arrays]":
        run = Run(derived_seed(trial.seed, number, 2), device=device)
        given = (recipe, trial.retain, records, inside[:, number], trial.label)
        return partial(_learn_and_forget, *given, algorithms, run, access)

    jobs = {fingerprint("shadow", common, how, number): job(number) for number in range(count)}
    step, seen = "Training U-LiRA's shadows", [trial.retain, records]
    found = run_cached(context, step, jobs, seen, torch=recipe.uses_torch)
    by_method = {name: np.stack([one[name] for one in found], 1) for name in algorithms}
    return Shadows(rows, inside, by_method)


def _learn_and_forget(
    recipe: Recipe,
    retain: Records,
    records: Records,
    inside: np.ndarray,
    label: int | None,
    algorithms: Algorithms,
    run: Run,
    access: Access,
) -> Arrays:
    forget, task, found = records.take(inside), recipe.task, Signals()
    with warnings.catch_warnings(action="ignore"):
        order = None
        for name, parameters in algorithms.items():
            if (method := METHODS[name]).exact:  # its result is a retraining, whatever came before
                native = recipe.fit(retain, run)
            else:
                if order is None:
                    original = task.bind(recipe.fit(join([retain, forget]), run), records.inputs)
                    order = UnlearnRequest(original, recipe, forget, retain, label, run)
                native = method.apply(order, method.parameters.model_validate(parameters)).native
            tolerate_new_categories(native.model)
            found[name] = measure(task.bind(native, records.inputs), records, access)["confidence"]
    return found
