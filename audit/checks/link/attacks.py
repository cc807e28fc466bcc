"""The eight attacks of He et al. 2021, which differ in what the attacker knows."""

from dataclasses import dataclass

import numpy as np

from privaudit.audit.checks.link.pairs import CHOOSING, DISTANCES, KNOWN, Pairs
from privaudit.audit.inference.learner import boosted_trees, small_network
from privaudit.audit.stats.roc import Roc, share_below


@dataclass(frozen=True)
class Knowledge:
    attributes: bool = False
    partial: bool = False
    shadow: bool = False

    def __str__(self) -> str:
        names = {
            "attributes": self.attributes,
            "partial graph": self.partial,
            "shadow graph": self.shadow,
        }
        return " and ".join(name for name, known in names.items() if known) or "outputs only"


ATTACKS = (
    Knowledge(),
    Knowledge(shadow=True),
    Knowledge(attributes=True),
    Knowledge(partial=True),
    Knowledge(partial=True, shadow=True),
    Knowledge(attributes=True, shadow=True),
    Knowledge(attributes=True, partial=True),
    Knowledge(attributes=True, partial=True, shadow=True),
)


@dataclass(frozen=True)
class Scene:
    """One graph's pairs, by the source of each column."""

    pairs: Pairs
    model: np.ndarray
    plain: np.ndarray  # the same from a model of the attributes alone
    attributes: np.ndarray
    by_class: tuple[np.ndarray, np.ndarray]  # of those two models; of no use on another graph

    @classmethod
    def of(cls, pairs: Pairs, model: np.ndarray, plain: np.ndarray) -> "Scene":
        return cls(
            pairs,
            pairs.of_answers(model),
            pairs.of_answers(plain),
            pairs.distances(pairs.graph.features),
            (pairs.combined(np.exp(model)), pairs.combined(np.exp(plain))),
        )

    def columns(self, knows: Knowledge, with_model: bool) -> np.ndarray:
        found = [self.model] * with_model + [self.plain, self.attributes] * knows.attributes
        if knows.partial:
            found.append(np.log1p(self.pairs.classical))
        if not knows.shadow:
            found += [self.by_class[0]] * with_model + [self.by_class[1]] * knows.attributes
        columns = np.hstack(found)
        # As ranks, so that what is learned on one graph holds on another.
        return np.column_stack([share_below(column, column) for column in columns.T])


def attack(
    knows: Knowledge, scene: Scene, shadow: Scene | None, seed: int, *, with_model: bool = True
) -> np.ndarray:
    """A score for each pair. Without the model, it is what the same knowledge gives by itself."""
    pairs = scene.pairs
    if not (with_model or knows.attributes or knows.partial):
        return np.zeros(len(pairs.linked))
    if not knows.partial and not knows.shadow:
        return _best_distance(knows, scene, with_model)
    columns, lessons = scene.columns(knows, with_model), []
    if knows.partial:
        lessons.append((columns[pairs.role == KNOWN], pairs.linked[pairs.role == KNOWN]))
    if shadow is not None and knows.shadow:
        lessons.append((shadow.columns(knows, with_model), shadow.pairs.linked))
    examples, linked = map(np.concatenate, zip(*lessons, strict=True))
    trees = boosted_trees(len(linked), seed, rounds=60, leaves=8).fit(examples, linked)
    network = small_network(examples, linked, seed, hidden=(32, 32))
    return np.asarray(trees.decision_function(columns) + network(columns))


def _best_distance(knows: Knowledge, scene: Scene, with_model: bool) -> np.ndarray:
    """Nothing is trained: one distance, or the mean rank of one from each source."""
    pairs, width = scene.pairs, 2 * DISTANCES
    rows = pairs.role == CHOOSING

    def best(scores: list[np.ndarray]) -> np.ndarray:
        return max(scores, key=lambda one: Roc.of(one[rows], pairs.linked[rows]).auc)

    sources = [scene.model] * with_model + [scene.attributes, scene.plain] * knows.attributes
    found = [best([-share_below(d, d) for d in source[:, :width].T]) for source in sources]
    return best([*found, *np.cumsum(found, axis=0)[1:]])
