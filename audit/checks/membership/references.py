"""Reference models: trained on halves of the audited records, measured, and cached."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.compute.executor import Executor, Needs
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached, stand_in
from privaudit.audit.inference.signals import VERSION, Access, measure
from privaudit.audit.tasks.task import Signals
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed


@dataclass(frozen=True)
class Reference:
    recipe: Recipe
    number: int
    short: bool


class References:
    def __init__(self, context: Context, pool: Pool, access: Access, executor: Executor) -> None:
        self.context, self.pool, self.access, self.executor = context, pool, access, executor
        self._signals: dict[str, Signals] = {}

    def prepare(self, wanted: Sequence[Reference]) -> None:
        """Start the workers early, if there will be work for them."""
        if missing := sum(not self.context.cache.has(key) for key in self._keys(wanted)):
            torch = any(reference.recipe.uses_torch for reference in wanted)
            needs = Needs.of(torch, self.pool.records, self.context.settings.device)
            self.executor.prepare(missing, needs)

    def signals(
        self, wanted: Sequence[Reference], step: str = "Training references"
    ) -> list[Signals]:
        keys = self._keys(wanted)
        jobs = {
            key: self._job(reference)
            for reference, key in zip(wanted, keys, strict=True)
            if key not in self._signals
        }
        torch = any(reference.recipe.uses_torch for reference in wanted)
        found = run_cached(self.context, step, jobs, [self.pool.records], torch=torch)
        self._signals.update(zip(jobs, map(dict, found), strict=True))
        return [self._signals[key] for key in keys]

    def _job(self, reference: Reference) -> "partial[Arrays]":
        settings = self.context.settings
        run = Run(derived_seed(settings.seed, reference.number), reference.short, settings.device)
        records, inside = self.pool.records, self.pool.inside(reference.number)
        return partial(_train_and_measure, reference.recipe, records, inside, run, self.access)

    def _keys(self, wanted: Sequence[Reference]) -> list[str]:
        pool = self.pool
        common = fingerprint(VERSION, pool.records.digest, pool.seed, repr(self.access))
        return [
            fingerprint(
                common,
                (r.recipe.fingerprint, r.recipe.task.key),
                r.number,
                r.short,
                np.packbits(pool.inside(r.number)).tobytes(),
            )
            for r in wanted
        ]


def _train_and_measure(
    recipe: Recipe, pool: Records, inside: np.ndarray, run: Run, access: Access
) -> Arrays:
    with warnings.catch_warnings(action="ignore"):  # also when it answers, as of new categories
        return measure(stand_in(recipe, pool.take(inside), run, pool.inputs), pool, access)
