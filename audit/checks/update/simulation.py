"""Updates of the earlier version on outside records, and how each moves its answers."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached
from privaudit.audit.models.network import Network
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.feed import Feed
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.loop import Plan, optimizer_for, scores_of, start_training, take_step
from privaudit.audit.training.recipe import Run, derived_seed

VERSION = 2  # part of the cache key
IN_ONE_JOB = 250


@dataclass(frozen=True)
class Updates:
    rows: np.ndarray  # for each update, its records
    changes: np.ndarray  # and what it did to the answers


def centred(log_p: np.ndarray) -> np.ndarray:
    """Centre the answers as logits, which move with the weights where probabilities saturate."""
    return np.asarray((log_p - log_p.mean(axis=1, keepdims=True)).ravel())


@dataclass(frozen=True)
class Simulator:
    context: Context
    earlier: Predictor
    plan: Plan
    probes: Records

    def random(self, records: Records, size: int, count: int) -> Updates:
        """Simulate updates on random records. Single records are each used once."""
        rng = np.random.default_rng([self.context.settings.seed, size, len(records)])
        if size == 1:
            return self.of(records, rng.permutation(len(records))[:count, None])
        rows = np.stack([rng.choice(len(records), size, False) for _ in range(count)])
        return self.of(records, rows)

    @cached_property
    def _answers(self) -> bytes:
        """The earlier version's answers, which stand for its weights in the cache key."""
        return self.earlier(self.probes.inputs).astype(np.float32).tobytes()

    @cached_property
    def _on_cpu(self) -> Network:
        network = self.earlier.native.network
        assert network is not None
        return Network.of(network.module, "cpu", network.encoder)

    def of(self, records: Records, rows: np.ndarray) -> Updates:
        settings, probes, plan = self.context.settings, self.probes, self.plan
        common = fingerprint(VERSION, self._answers, records.digest, probes.digest, repr(plan))
        simulate = partial(_simulate, self._on_cpu, self.earlier.task, plan, records, probes)
        jobs = {}
        for start in range(0, len(rows), IN_ONE_JOB):
            some = rows[start : start + IN_ONE_JOB]
            run = Run(derived_seed(settings.seed, start, 4), device=settings.device)
            key = fingerprint("updates", common, some.shape, some.tobytes(), run.seed)
            jobs[key] = partial(simulate, some, run)
        step = f"Simulating updates of {rows.shape[1]:,}"
        seen = [records, probes, self.context.members]  # the weights stem from the members
        found = run_cached(self.context, step, jobs, seen, torch=True, are_references=False)
        return Updates(rows, np.concatenate([one["changes"] for one in found]))


def _simulate(
    earlier: Network,
    task: Task,
    plan: Plan,
    records: Records,
    probes: Records,
    updates: np.ndarray,
    run: Run,
) -> Arrays:
    """Run each update and undo it. `train` would encode the records anew for every one."""
    torch.manual_seed(run.seed)
    network = Network.of(earlier.module, run.device, earlier.encoder)
    module, feed = network.module, Feed(network, records, task)
    asked = Feed(network, probes, task)[torch.arange(len(probes))][0]
    state = list(module.state_dict().values())
    saved, changes = [one.clone() for one in state], []

    @torch.no_grad()
    def answers() -> np.ndarray:
        return centred(scores_of(module.eval(), asked, task, plan).cpu().numpy())

    before = answers()
    for rows in torch.tensor(updates):
        optimizer = optimizer_for(module, plan)
        start_training(module, len(rows))
        steps = math.ceil(len(rows) / plan.batch_size)
        for _ in range(plan.epochs):
            for part in rows[torch.randperm(len(rows))].tensor_split(steps):
                take_step(module, optimizer, feed[part], task, plan)
        changes.append(answers() - before)
        for one, old in zip(state, saved, strict=True):
            one.copy_(old)
    return {"changes": np.stack(changes)}
