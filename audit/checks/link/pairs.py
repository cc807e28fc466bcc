"""Pairs of nodes, and what can be said of a pair (He et al. 2021)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from privaudit.audit.data.graphs import Graph

DISTANCES = 8
CLASSICAL = ("Common neighbours", "Jaccard", "Degrees' product")
KNOWN, CHOOSING, TESTED = range(3)
MOST_EDGES, MOST_CLASSES, TINY = 40_000, 40, 1e-12


@dataclass(frozen=True)
class Pairs:
    """Edges, and as many other pairs. Half are known to an attacker with a partial graph, a tenth
    serve to choose among attacks, and the rest are tested."""

    graph: Graph
    ends: np.ndarray
    linked: np.ndarray
    role: np.ndarray
    known_edges: np.ndarray

    @classmethod
    def of(cls, graph: Graph, nodes: np.ndarray, seed: int) -> "Pairs":
        """Shuffle the edges, and draw as many unlinked pairs among `nodes`."""
        rng, size = np.random.default_rng([seed, len(graph.edges)]), len(graph.features)
        edges = rng.permutation(graph.edges)
        roles = np.digitize(np.arange(len(edges)) % 10, [5, 6])
        ends = rng.choice(nodes, (4 * min(len(edges), MOST_EDGES), 2))
        drawn = Graph.of(graph.features, ends).edges
        others = rng.permutation(drawn[~np.isin(drawn @ [size, 1], edges @ [size, 1])])
        count = min(len(edges), len(others), MOST_EDGES)
        return cls(
            graph,
            np.concatenate([edges[:count], others[:count]]),
            np.arange(2 * count) < count,
            np.tile(roles[:count], 2),
            edges[roles == KNOWN],
        )

    @cached_property
    def cluster(self) -> np.ndarray:
        """Pairs that share a busy node go together."""
        degree = np.bincount(self.graph.edges.ravel(), minlength=len(self.graph.features))
        return np.asarray(self.ends[np.arange(len(self.ends)), degree[self.ends].argmax(axis=1)])

    def distances(self, values: np.ndarray) -> np.ndarray:
        parts = np.array_split(self.ends, max(len(self.ends) * values.shape[1] // 2_000_000, 1))
        return np.concatenate(
            [_distances(values[part[:, 0]], values[part[:, 1]]) for part in parts]
        )

    def combined(self, values: np.ndarray) -> np.ndarray:
        one, other = (values[end, :MOST_CLASSES] for end in self.ends.T)
        return np.hstack([(one + other) / 2, one * other, abs(one - other), (one - other) ** 2])

    def of_answers(self, log_p: np.ndarray) -> np.ndarray:
        """The paper's distances of probabilities, the same of logits, which do not saturate, and
        the two entropies."""
        logits, entropy = log_p - log_p.mean(axis=1, keepdims=True), special.entr(np.exp(log_p))
        parts = (self.distances(np.exp(log_p)), self.distances(logits / (logits.std() + TINY)))
        return np.hstack([*parts, self.combined(entropy.sum(axis=1, keepdims=True))])

    @cached_property
    def classical(self) -> np.ndarray:
        """The scores named in CLASSICAL, from the known edges without the pair's own."""
        size, (first, second) = len(self.graph.features), self.ends.T
        half = sparse.csr_array((np.ones(len(self.known_edges)), self.known_edges.T), (size, size))
        links, own = (half + half.T).tocsr(), self.linked & (self.role == KNOWN)
        common, degree = links[first].multiply(links[second]).sum(axis=1), links.sum(axis=1)
        one, other = degree[first] - own, degree[second] - own
        return np.column_stack([common, common / np.maximum(one + other - common, 1), one * other])


def from_attributes(graph: Graph, nodes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Log-probabilities of a model that learned those nodes' classes and never saw an edge."""
    scaled = graph.features / np.maximum(np.abs(graph.features).max(axis=0), 1)
    model = LogisticRegression(max_iter=200).fit(scaled[nodes], classes)
    return np.asarray(np.log(model.predict_proba(scaled) + TINY))


def _distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Cosine, Euclidean, correlation, Chebyshev, Bray-Curtis, Canberra, Manhattan, squared."""

    def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        return np.asarray(1 - (a * b).sum(axis=1) / (lengths + TINY))

    gap = abs(one - other)
    squared = (gap**2).sum(axis=1)
    return np.column_stack(
        [
            cosine(one, other),
            squared**0.5,
            cosine(*(side - side.mean(axis=1, keepdims=True) for side in (one, other))),
            gap.max(axis=1),
            gap.sum(axis=1) / (abs(one + other).sum(axis=1) + TINY),
            (gap / (abs(one) + abs(other) + TINY)).sum(axis=1),
            gap.sum(axis=1),
            squared,
        ]
    )
