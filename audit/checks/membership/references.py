"""Reference models: trained on halves of the audited records, measured, and cached."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.checks.membership.signals import VERSION, Access, Signals, measure
from privaudit.audit.context import Context
from privaudit.audit.models.predictor import bind
from privaudit.audit.records import Records
from privaudit.audit.training.clone import tolerate_new_categories
from privaudit.audit.training.executor import Executor, must_run_alone
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed


@dataclass(frozen=True)
class Reference:
    recipe: Recipe
    number: int
    short: bool


def start_workers(executor: Executor, jobs: int, *, torch: bool) -> None:
    """They import their libraries meanwhile. Optimizers load torch's compiler, which is slow."""
    executor.prepare(jobs, [__name__, "sklearn.ensemble", *(["torch._dynamo"] if torch else [])])


class References:
    def __init__(self, context: Context, pool: Pool, access: Access, executor: Executor) -> None:
        self.context, self.pool, self.access, self.executor = context, pool, access, executor
        self._signals: dict[str, Signals] = {}

    def prepare(self, wanted: Sequence[Reference]) -> None:
        """Start the workers early, if there will be work for them."""
        keys = self._keys(wanted)
        missing = [
            r for r, key in zip(wanted, keys, strict=True) if not self.context.cache.has(key)
        ]
        if missing and not self._alone(missing):
            torch = any(reference.recipe.uses_torch for reference in missing)
            start_workers(self.executor, len(missing), torch=torch)

    def signals(
        self, wanted: Sequence[Reference], step: str = "Training references"
    ) -> list[Signals]:
        context, keys = self.context, self._keys(wanted)
        for key in keys:
            if key not in self._signals and (cached := context.cache.get(key)) is not None:
                self._signals[key] = dict(cached)
                context.references["reused"] += 1
        missing = [
            (r, key) for r, key in zip(wanted, keys, strict=True) if key not in self._signals
        ]

        def report() -> None:
            context.progress(step, sum(key in self._signals for key in keys), len(keys))

        def done(position: int, signals: Signals) -> None:
            key = missing[position][1]
            context.cache.put(key, signals, self.pool.records)
            self._signals[key] = signals
            context.references["trained"] += 1
            report()

        if missing:
            report()
            references = [reference for reference, _ in missing]
            self.prepare(references)
            self.executor.run(
                [self._job(r) for r in references], done, alone=self._alone(references)
            )
        return [self._signals[key] for key in keys]

    def _job(self, reference: Reference) -> "partial[Signals]":
        settings = self.context.settings
        run = Run(derived_seed(settings.seed, reference.number), reference.short, settings.device)
        inside = self.pool.inside(reference.number)
        return partial(
            _train_and_measure, reference.recipe, self.pool.records, inside, run, self.access
        )

    def _keys(self, wanted: Sequence[Reference]) -> list[str]:
        pool = self.pool
        common = fingerprint(
            VERSION,
            pool.records.digest,
            np.packbits(pool.background).tobytes(),
            pool.seed,
            repr(self.access),
        )
        return [
            fingerprint(common, (r.recipe.fingerprint, r.recipe.task.classes), r.number, r.short)
            for r in wanted
        ]

    def _alone(self, references: Sequence[Reference]) -> bool:
        records, device = self.pool.records, self.context.settings.device
        return any(must_run_alone(reference.recipe, records, device) for reference in references)


def _train_and_measure(
    recipe: Recipe, pool: Records, inside: np.ndarray, run: Run, access: Access
) -> Signals:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # whatever the recipe warns of, it would do so many times
        native = recipe.fit(pool.take(inside), run)
        tolerate_new_categories(native.model)
        return measure(bind(native, recipe.task, pool.inputs), pool, access)
