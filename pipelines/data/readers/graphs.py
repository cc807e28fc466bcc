"""A graph as a folder: a table of nodes, and a table of edges between their ids."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from privaudit.audit.data.graphs import Graph, Nodes
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.data_file import TABLE_SUFFIXES, DataFile, as_text
from privaudit.pipelines.data.readers.ids import read_ids

Read = Callable[[Path, Data], DataFile]
EDGES = Data(id="source", subject="target")  # how that table is read: both columns are ids


def part_of(folder: Path, name: str) -> Path | None:
    files = sorted(folder.iterdir()) if folder.is_dir() else ()
    found = (f for f in files if f.stem.lower() == name and f.suffix.lower() in TABLE_SUFFIXES)
    return next(found, None)


def is_graph(path: Path) -> bool:
    return any(part_of(path, name) for name in ("nodes", "edges"))


def read_graph(folder: Path, data: Data, read: Read, only: Path | None = None) -> DataFile:
    """Read a graph. Its records are the labelled nodes, or those whose ids are in `only`."""
    paths = [part_of(folder, name) for name in ("nodes", "edges")]
    if paths[0] is None or paths[1] is None:
        raise InputError(
            f"{folder} must hold a table `nodes` and a table `edges`, as .csv or .parquet."
        )
    label, *more = data.labels or ("label",)
    if more:
        raise InputError("A graph's nodes can have one label each. Give only one.")
    data = data.model_copy(update={"id": data.id or "id", "label": label})
    nodes, edges = read(paths[0], data), read(paths[1], EDGES)
    wanted = [(nodes, (data.id, label)), (edges, ("source", "target"))]
    if problems := [
        f"{file.name} has no column {name!r}. Add it, or correct the name."
        for file, names in wanted
        for name in names
        if file.find(name) is None
    ]:
        raise InputError(*problems)
    ids = pd.Index(as_text(nodes, data.id))
    if not ids.is_unique or ids.hasnans:
        raise InputError(
            f"{nodes.name}: ids repeat or are empty. Give each node one row, and an id."
        )
    pairs = np.column_stack([ids.get_indexer(as_text(edges, end)) for end in ("source", "target")])
    # Edges to nodes that are gone are dropped, as when a person's row was deleted.
    known = (pairs >= 0).all(axis=1)
    if len(pairs) and known.mean() < 0.9:
        raise InputError(
            f"{edges.name}: {(~known).sum():,} edges name an id that no node has, first in data "
            f"row {known.argmin() + 1}. Spell the ids as in {paths[0].name}."
        )
    graph = Graph.of(_features(nodes, data), pairs[known])
    chosen = nodes.table[nodes.find(label)].notna().to_numpy()
    if only is not None:
        listed = read_ids(only, [data.id])
        if (strange := ~pd.Index(listed.values).isin(ids)).mean() > 0.1:
            raise InputError(f"{only}: no node has the id on {listed.where(strange)}.")
        chosen = chosen & ids.isin(listed.values)
    table = nodes.table[chosen].drop(columns=nodes.find("features") or []).reset_index(drop=True)
    records = Nodes(graph, np.flatnonzero(chosen))
    return DataFile(str(only or folder), table, records, label=label, id=data.id)


def _features(nodes: DataFile, data: Data) -> np.ndarray:
    """A column of lists called `features`, or else every column that has no other role."""
    roles = {*map(nodes.find, (data.id, *data.labels, data.subject, *data.drop))}
    try:
        if (column := nodes.find("features")) is not None:
            found = np.stack(nodes.table[column].tolist()).astype(np.float32)
        else:
            found = nodes.table.drop(columns=list(roles - {None})).to_numpy(dtype=np.float32)
    except (ValueError, TypeError):
        found = np.empty(0, np.float32)
    if found.ndim != 2 or not found.size or not np.isfinite(found).all():
        raise InputError(
            f"{nodes.name}: every node needs the same count of numbers, none of them empty: in a "
            "column of lists called `features`, or in columns of their own."
        )
    return found
