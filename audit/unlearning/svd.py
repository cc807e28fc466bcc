"""Deep Unlearning (Kodge et al. 2024): a class is projected out of the layers, with no gradient."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from privaudit.audit.errors import InputError
from privaudit.audit.models.layers import Layer, Watch
from privaudit.audit.records import Records
from privaudit.audit.training.loop import as_logits
from privaudit.audit.tuning import Range, maximise
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import Svd
from privaudit.audit.unlearning.projection import Projection, Spread

MOST_ROWS = 10_000  # patches or tokens, for each layer and set
SPACE = {
    "alpha_retain": Range(50.0, 3.0, 1000.0, log=True),
    "alpha_forget": Range(5.0, 1.0, 300.0, log=True),
    # The paper edits every layer. In a small network the first ones serve all classes alike.
    "spared": Range(0.4, 0.0, 0.75),
}
PRICE, STAGES = 8, (0, 0.1, 0.35, 1)
GOOD_ENOUGH = 0.015  # a score this near to the original's accuracy ends the search
Key = tuple[int, ...]


def svd(order: Order, given: Svd) -> Unlearned:
    lesson, seed = Lesson(order), order.run.seed
    retain, forget = (some.sample(given.samples, seed) for some in (order.retain, order.forget))
    layers = edits(lesson, retain, forget, given.outputs)
    fixed = given.model_dump(include=set(SPACE), exclude_none=True)

    def project(alpha_retain: float, alpha_forget: float, spared: float) -> None:
        for place, edit in enumerate(layers):
            edit.apply(alpha_retain, alpha_forget * (place >= int(spared * len(layers))))

    judge = _Judge(lesson, order.retain.sample(given.samples, seed + 1), forget)

    def score(**searched: float) -> float:
        order.progress("Searching the projection", judge.trials, given.trials)
        project(**fixed, **searched)
        return judge()

    space = {name: values for name, values in SPACE.items() if name not in fixed}
    best = dict(fixed)
    if space:
        enough = np.mean(judge.right(judge.retain)) - GOOD_ENOUGH
        best |= maximise(score, space, trials=given.trials, enough=float(enough), seed=seed)
    project(**best)
    return lesson.result(
        **{name: float(f"{value:.3g}") for name, value in best.items()},
        samples_of_the_class=len(forget),
        samples_of_other_classes=len(np.union1d(retain.names, judge.retain.names if space else [])),
        search_trials=judge.trials,
    )


@dataclass
class _Judge:
    """Accuracy on the other classes, less a steep price for whatever is left of the class.

    It sees training records only, so the records that verify the result have no say in it.
    """

    lesson: Lesson
    retain: Records
    forget: Records
    best: float = -math.inf
    trials: int = 0

    def __call__(self) -> float:
        self.trials += 1
        right: tuple[list[bool], list[bool]] = ([], [])
        for start, stop in pairwise(STAGES):  # most trials are lost after a few records
            for found, some in zip(right, (self.retain, self.forget), strict=True):
                rows = np.arange(math.ceil(start * len(some)), math.ceil(stop * len(some)))
                found += self.right(some.take(rows)) if len(rows) else []
            score = float(np.mean(right[0]) - PRICE * np.mean(right[1]))
            if score < self.best - 0.06 * (1 - stop):
                return score
        self.best = max(self.best, score)
        return score

    def right(self, records: Records) -> list[bool]:
        scores = torch.from_numpy(self.lesson.network.predict(records.inputs))
        answers = as_logits(scores, self.lesson.plan.gives_probabilities).argmax(dim=1).numpy()
        return list(answers == self.lesson.task.positions(records.labels))


@dataclass(frozen=True)
class _Edit:
    layer: Layer
    weight: torch.Tensor  # as it was: groups, outputs, inputs
    bias: torch.Tensor | None
    inputs: Projection
    outputs: Projection | None

    @torch.no_grad()
    def apply(self, *alphas: float) -> None:
        weight = self.inputs(self.weight, *alphas)
        if self.outputs is not None:
            weight = self.outputs(weight.mT, *alphas).mT
            if self.bias is not None and self.layer.bias is not None:
                self.layer.bias.copy_(self.outputs(self.bias, *alphas).flatten())
        self.layer.weight.copy_(weight.reshape(self.layer.weight.shape))


def edits(lesson: Lesson, retain: Records, forget: Records, outputs: bool) -> list[_Edit]:
    """All from the original's activations."""
    layers: dict[Key, Layer] = {}
    kept, lost = (_spreads(lesson, records, layers, outputs) for records in (retain, forget))
    if not layers:
        raise InputError("The network has no linear or convolutional layer. Use --method retrain.")

    def projection(side: str, key: Key) -> Projection:
        return Projection(kept[side, key], lost[side, key])

    return [
        _Edit(
            layer,
            *_matrices(layer),
            projection("in", key),
            projection("out", key) if outputs else None,
        )
        for key, layer in layers.items()
        if ("in", key) in kept and ("in", key) in lost
    ]


def _matrices(layer: Layer) -> tuple[torch.Tensor, torch.Tensor | None]:
    groups, weight, bias = layer.window.get("groups", 1), layer.weight, layer.bias
    return (
        weight.detach().reshape(groups, len(weight) // groups, -1).to(torch.float32, copy=True),
        None if bias is None else bias.detach().reshape(groups, 1, -1).to(torch.float32, copy=True),
    )


def _spreads(
    lesson: Lesson, records: Records, layers: dict[Key, Layer], outputs: bool
) -> dict[tuple[str, Key], Spread]:
    spreads: dict[tuple[str, Key], Spread] = defaultdict(Spread)
    for batch in lesson.network.batches(records.inputs):

        def show(
            layer: Layer, most: int = math.ceil(MOST_ROWS * len(batch) / len(records))
        ) -> None:
            rows = layer.rows()
            if rows.shape[1] > most:
                rows = rows[:, torch.randperm(rows.shape[1])[:most]]
            layers.setdefault(
                layer.key, Layer(layer.weight, layer.bias, torch.empty(0), layer.window)
            )
            spreads["in", layer.key].add(rows)
            if outputs:
                weight, bias = _matrices(layer)
                spreads["out", layer.key].add(
                    rows.float() @ weight.mT + (0 if bias is None else bias)
                )

        with torch.no_grad(), Watch(lesson.module, show):
            lesson.module(batch)
    return spreads
