"""SISA (Bourtoule et al. 2021): a model of shards, each trained on its own people in slices.

A shard, and each checkpoint on the way to it, is named by the records that it saw. Whatever a
deletion leaves unchanged is found again under its name, and nothing that saw a deleted record is.
"""

import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from privaudit.audit.compute.cache import Cache
from privaudit.audit.compute.executor import Executor, Needs, limit_threads
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Records, take_inputs
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.ensemble import Ensemble
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Recipe, Run, derived_seed
from privaudit.audit.training.space import Changes, SearchSpace

Checkpoint = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Shard:
    number: int
    records: Records  # slice after slice
    ends: tuple[int, ...]  # how many of them each stage trains on

    def stage(self, place: int) -> Records:
        return self.records.take(np.arange(self.ends[place]))

    def digest(self, stages: int | None = None) -> str:
        ends = self.ends[:stages]
        contents = self.records.contents[: ends[-1]].tobytes()
        if self.records.weights is not None:
            contents += self.records.weights[: ends[-1]].tobytes()
        return hashlib.sha256(repr((self.number, ends)).encode() + contents).hexdigest()


@dataclass(frozen=True)
class ShardedRecipe(Recipe):
    base: Recipe
    count: int
    slices: int
    seed: int  # decides each person's shard and slice

    @property
    def task(self) -> Task:  # type: ignore[override]
        return self.base.task

    @property
    def uses_torch(self) -> bool:  # type: ignore[override]
        return self.base.uses_torch

    @property
    def bases(self) -> tuple[str, ...]:
        return self.base.bases

    @property
    def description(self) -> str:
        return f"{self.base.description}, in {self.count} shards"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.base.fingerprint, self.count, self.slices, self.seed)

    @property
    def privacy(self) -> Privacy | None:
        return self.base.privacy  # each record is in one shard

    def space(self, records: Records, release: Release) -> SearchSpace | None:
        space = self.base.space(self.shards(records)[0].records, release)
        # Each slice would spend the whole epsilon again.
        return space.without("epsilon") if space and self.slices > 1 else space

    def changed(self, changes: Changes) -> "ShardedRecipe":
        return replace(self, base=self.base.changed(changes))

    def lines(self, changes: Changes) -> list[str]:
        return self.base.lines(changes)

    def around(self, wrap: Callable[[Recipe], Recipe]) -> "ShardedRecipe":
        return replace(self, base=self.base.around(wrap))

    def as_learned(self, records: Records) -> Records:
        return self.base.as_learned(records)

    def shards(self, records: Records) -> list[Shard]:
        """Divide the records, in an order of our own so that a file's order changes no shard."""
        homes = (records.draw("shard", self.seed) * self.count).astype(int)
        slices = (records.draw("slice", self.seed) * self.slices).astype(int)
        order, found = np.lexsort((records.contents, slices)), []
        for number in range(self.count):
            if len(rows := order[homes[order] == number]) < 2:
                raise InputError(
                    f"{len(records):,} records are too few for {self.count} shards. Lower `shards`."
                )
            ends = np.cumsum(np.bincount(slices[rows], minlength=self.slices))
            found.append(Shard(number, records.take(rows), tuple(ends[ends > 1].tolist())))
        return found

    def fit(self, records: Records, run: Run) -> Native:
        trained = (self._fit_shard(shard, run, 0, None)[0] for shard in self.shards(records))
        return Ensemble(tuple(trained)).native()

    def fit_shards(
        self,
        shards: Sequence[Shard],
        run: Run,
        cache: Cache,
        executor: Executor,
        progress: Progress = quiet,
        *,
        resume: bool = False,
    ) -> dict[int, Predictor]:
        """Train shards side by side. With `resume`, each from its last checkpoint in the cache."""
        trained: dict[int, Predictor] = {}
        run = Run(run.seed, device=run.device)  # the rest of it cannot go to a worker
        common = fingerprint(self.fingerprint, self.task.classes, run.seed, run.device)

        def key(shard: Shard, stages: int) -> str:
            return f"checkpoints/{common}{shard.records.backbone}/{shard.digest(stages)}"

        def job(shard: Shard) -> "partial[tuple[Predictor, dict[int, Checkpoint]]]":
            for stages in range(len(shard.ends) - 1 if resume else 0, 0, -1):
                if (checkpoint := cache.get(key(shard, stages))) is not None:
                    return partial(self._fit_shard, shard, run, stages, checkpoint)
            return partial(self._fit_shard, shard, run, 0, None)

        def done(position: int, result: tuple[Predictor, dict[int, Checkpoint]]) -> None:
            shard = shards[position]
            trained[shard.number], checkpoints = result
            for stages, checkpoint in checkpoints.items():
                cache.put(key(shard, stages), checkpoint, shard.stage(stages - 1))
            progress("Training shards", len(trained), len(shards))

        progress("Training shards", 0, len(shards))
        if shards:
            needs = Needs.of(self.uses_torch, shards[0].records, run.device)
            # Sums depend on the number of threads, so one shard gets as many as it would among all.
            executor.run([job(shard) for shard in shards], done, needs, among=self.count)
        return trained

    def _fit_shard(
        self, shard: Shard, run: Run, done: int, checkpoint: Checkpoint | None
    ) -> tuple[Predictor, dict[int, Checkpoint]]:
        run = Run(derived_seed(run.seed, shard.number), device=run.device)
        with warnings.catch_warnings(action="ignore"):  # the recipe would warn once for each shard
            if self.slices > 1:
                native, checkpoints = self._fit_slices(shard, run, done, checkpoint)
            else:
                native, checkpoints = self.base.fit(shard.records, run), {}
        return self.task.bind(native, take_inputs(shard.records.inputs, slice(64))), checkpoints

    def _fit_slices(
        self, shard: Shard, run: Run, done: int, checkpoint: Checkpoint | None
    ) -> tuple[Native, dict[int, Checkpoint]]:
        import torch

        from privaudit.audit.training.loop import train

        base: Any = self.base
        network = base.start(shard.stage(0), run)  # its scaling may depend on no later slice
        if checkpoint is not None:
            network.module.load_state_dict({k: torch.tensor(v) for k, v in checkpoint.items()})
        # As many records pass in all as in the plain number of epochs.
        plan = replace(base.plan, epochs=max(round(2 * base.plan.epochs / (self.slices + 1)), 1))
        checkpoints: dict[int, Checkpoint] = {}
        for place in range(done, len(shard.ends)):
            torch.manual_seed(derived_seed(run.seed, place))
            train(network, shard.stage(place), self.task, plan, run)
            if place + 1 < len(shard.ends):
                state = network.module.state_dict()
                checkpoints[place + 1] = {k: v.cpu().numpy().copy() for k, v in state.items()}
        return network.native(), checkpoints


def fit_on_all_cores(
    recipe: Recipe, records: Records, run: Run, cache: Cache, executor: Executor, progress: Progress
) -> Native:
    """One model, in shards or not, as `train` makes it."""
    if isinstance(recipe, ShardedRecipe):
        shards = recipe.fit_shards(recipe.shards(records), run, cache, executor, progress)
        return Ensemble(tuple(shards[number] for number in sorted(shards))).native()
    with limit_threads(executor.workers):
        return recipe.fit(records, run)
