"""U-LiRA's shadows: each learns half of the tested records, and then forgets them by the method."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from privaudit.audit.checks.membership.scoring import thin
from privaudit.audit.checks.membership.signals import VERSION, Access, Signals, measure
from privaudit.audit.checks.unlearning.trial import Trial
from privaudit.audit.context import Context
from privaudit.audit.models.predictor import bind
from privaudit.audit.records import Records, join
from privaudit.audit.training.clone import tolerate_new_categories
from privaudit.audit.training.executor import Executor, must_run_alone
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed
from privaudit.audit.unlearning.method import Order
from privaudit.audit.unlearning.table import METHODS

Algorithms = Mapping[str, Mapping[str, Any]]  # each method's name, and its parameters


@dataclass(frozen=True)
class Shadows:
    rows: np.ndarray  # of the trial's pool: as many outsiders as forgotten records
    inside: np.ndarray  # whether each shadow learned and forgot each of those
    confidence: dict[str, np.ndarray]  # by method: record, shadow, view


def train_shadows(
    context: Context,
    trial: Trial,
    recipe: Recipe,
    algorithms: Algorithms,
    count: int,
    access: Access,
    executor: Executor,
) -> Shadows:
    """A shadow that never saw a record has still forgotten others, or the method would show."""
    member = trial.truth.member
    rows = thin(np.arange(len(member)), member, min(member.sum(), (~member).sum()), trial.seed)
    records, device = trial.pool.take(rows), context.settings.device
    halves = [records.draw(f"shadow pair {n // 2}", trial.seed) < 0.5 for n in range(count)]
    inside = np.column_stack([half == number % 2 for number, half in enumerate(halves)])
    common = (VERSION, trial.retain.digest, records.digest, trial.label, trial.seed, repr(access))
    how = (recipe.fingerprint, recipe.task.classes, {k: dict(v) for k, v in algorithms.items()})
    keys = [fingerprint("shadow", common, how, number) for number in range(count)]
    found = {n: dict(entry) for n, key in enumerate(keys) if (entry := context.cache.get(key))}
    context.references["reused"] += len(found)
    missing, seen = [n for n in range(count) if n not in found], join([trial.retain, records])

    def job(number: int) -> "partial[Signals]":
        run = Run(derived_seed(trial.seed, number, 2), device=device)
        given = (recipe, trial.retain, records, inside[:, number], trial.label)
        return partial(_learn_and_forget, *given, algorithms, run, access)

    def done(position: int, signals: Signals) -> None:
        context.cache.put(keys[missing[position]], signals, seen)
        found[missing[position]] = signals
        context.references["trained"] += 1
        context.progress("Training U-LiRA's shadows", len(found), count)

    context.progress("Training U-LiRA's shadows", len(found), count)
    if not (alone := must_run_alone(recipe, trial.retain, device)):
        executor.prepare(len(missing), [__name__, *["torch._dynamo"] * recipe.uses_torch])
    executor.run([job(number) for number in missing], done, alone=alone)
    by_method = {name: np.stack([found[n][name] for n in range(count)], 1) for name in algorithms}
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
) -> Signals:
    forget, task, found = records.take(inside), recipe.task, Signals()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        order = None
        for name, parameters in algorithms.items():
            if (method := METHODS[name]).exact:  # its result is a retraining, whatever came before
                native = recipe.fit(retain, run)
            else:
                if order is None:
                    original = bind(recipe.fit(join([retain, forget]), run), task, records.inputs)
                    order = Order(original, recipe, forget, retain, label, run)
                native = method.apply(order, method.parameters.model_validate(parameters)).native
            tolerate_new_categories(native.model)
            found[name] = measure(bind(native, task, records.inputs), records, access)["confidence"]
    return found
