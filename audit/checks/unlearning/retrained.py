"""Models retrained without the forgotten records: what a candidate is held against."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from privaudit.audit.checks.unlearning.reading import VERSION, Depth, Reading
from privaudit.audit.checks.unlearning.trial import ForgettingTrial
from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.compute.executor import Executor
from privaudit.audit.compute.progress import quiet
from privaudit.audit.flavors.clone import tolerate_new_categories
from privaudit.audit.inference import resemblance
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached
from privaudit.audit.inference.signals import VERSION as SIGNALS
from privaudit.audit.tasks.predictor import bind_without
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed
from privaudit.audit.training.sharded import fit_on_all_cores

STEP = "Retraining without the records"


@dataclass(frozen=True)
class Retrainer:
    context: Context
    trial: ForgettingTrial
    depth: Depth

    def readings(self, recipe: Recipe, count: int) -> list[Reading]:
        """Retrain and read models. The first runs alone, so that its time is a retraining's."""
        context, trial = self.context, self.trial
        sets = (trial.retain, trial.pool, trial.test)
        common = (VERSION, SIGNALS, [some.digest for some in sets], trial.label, trial.seed)
        how = (recipe.fingerprint, recipe.task.classes, repr(self.depth))
        seen, found = [trial.retain, trial.forget, trial.unseen], list[Arrays]()
        for numbers, executor in ((range(1), context.workers()), (range(1, count), None)):
            jobs = {
                fingerprint("retrained", common, how, number): self._job(recipe, number, executor)
                for number in numbers
            }
            found += run_cached(
                context, STEP, jobs, seen, torch=recipe.uses_torch, here=executor is not None
            )
        return [Reading(arrays) for arrays in found[:count]]

    def _job(self, recipe: Recipe, number: int, executor: Executor | None) -> "partial[Arrays]":
        run = Run(derived_seed(self.trial.seed, number, 1), device=self.context.settings.device)
        return partial(_train_and_read, recipe, self.trial, self.depth, run, executor)

    def closest(self, families: Sequence[Recipe], original: Reading) -> Recipe:
        def distance(family: Recipe) -> float:
            readings = (original, *self.readings(family, 2))
            return resemblance.distance(*({"confidence": r["sureness"][:, None]} for r in readings))

        return min(families, key=distance)


def _train_and_read(
    recipe: Recipe, trial: ForgettingTrial, depth: Depth, run: Run, executor: Executor | None
) -> Arrays:
    with warnings.catch_warnings(action="ignore"):  # the recipe would warn many times over
        started = time.perf_counter()
        native = (
            recipe.fit(trial.retain, run)
            if executor is None
            else fit_on_all_cores(recipe, trial.retain, run, MemoryCache(), executor, quiet)
        )
        seconds = np.array(time.perf_counter() - started)
        tolerate_new_categories(native.model)
        model = bind_without(native, recipe.task, trial.pool.inputs, trial.label)
        return {**Reading.of(model, trial, depth).arrays, "seconds": seconds}
