"""Records that are the nodes of a graph. A model's answer for one depends on its neighbours."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Graph:
    features: np.ndarray  # a row for each node
    edges: np.ndarray  # each undirected edge once, as a row with the smaller node first

    @classmethod
    def of(cls, features: np.ndarray, pairs: np.ndarray) -> "Graph":
        """The graph of these pairs, without repeats, directions or loops."""
        pairs = np.sort(pairs.reshape(-1, 2), axis=1)
        return cls(features, np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))

    def among(self, nodes: np.ndarray) -> "Graph":
        """Those nodes, numbered in that order, and the edges between them."""
        number = np.full(len(self.features), -1)
        number[nodes] = np.arange(len(nodes))
        pairs = number[self.edges]
        return Graph.of(self.features[nodes], pairs[(pairs >= 0).all(axis=1)])

    def without(self, nodes: np.ndarray) -> "Graph":
        """The graph without those nodes' features and edges. They keep their numbers."""
        gone = np.isin(np.arange(len(self.features)), nodes)
        return Graph(self.features * ~gone[:, None], self.edges[~gone[self.edges].any(axis=1)])

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.edges.tobytes() + self.features.tobytes()).digest()


@dataclass(frozen=True, eq=False)
class Nodes:
    """Some nodes of a graph. As an array, they are their features."""

    graph: Graph
    rows: np.ndarray
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), self.graph.features.shape[1])

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.graph.features.dtype

    @property
    def fingerprint(self) -> bytes:
        return self.graph.fingerprint + self.rows.tobytes()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> "Nodes":
        return Nodes(self.graph, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.graph.features[self.rows], dtype=dtype)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(np.asarray(self))
