"""Made-up input examples, of the types and shapes of the real ones."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.checks.stored.cells import DATE
from privaudit.audit.data.records import Records
from privaudit.pipelines.registry.bundled import EXAMPLES

TEXT = "anything"  # which is base 64 too, as a binary column must be
SETTINGS = ("columns", "shape", "params", "role")  # they describe an example, and are no record
MANY = 20  # people who share a value, or values that a column of amounts has


def make_up_examples(folder: Path, members: Records) -> None:
    """Replace the examples in a model's folder, also those of models among its artifacts."""
    columns = members.inputs.items() if isinstance(members.inputs, pd.DataFrame) else ()
    usual = {name: _usual(column, members.person_numbers) for name, column in columns}
    for file in (file for name in EXAMPLES for file in folder.rglob(name)):
        example = json.loads(file.read_text("utf-8"))
        file.write_text(json.dumps(_made_up(example, usual)), "utf-8")
    for file in folder.rglob("*.pt2"):
        _zero_example(file)


def _usual(column: pd.Series, people: np.ndarray) -> Any:
    """A category that many share, so that the model accepts it, or an amount that is nobody's."""
    pairs = pd.DataFrame({"value": column.array, "person": people})
    counts = pairs.drop_duplicates()["value"].value_counts()
    if column.dtype.kind in "iuf" and len(counts) > MANY:
        middle, step = float(f"{column.median():.1g}"), 1 if column.dtype.kind != "f" else 0.5
        return next(one for one in count(middle, step) if one not in counts.index)
    is_common = len(counts) and counts.iloc[0] >= MANY
    return counts.index[:1].tolist()[0] if is_common else None


def _made_up(thing: Any, usual: Mapping[Any, Any], column: Any = None) -> Any:
    if isinstance(thing, list):
        return [_made_up(one, usual, column) for one in thing]
    if not isinstance(thing, dict):
        return _cell(thing, usual.get(column))
    if "indptr" in thing:  # a sparse matrix
        return thing | {"data": [], "indices": [], "indptr": [0] * len(thing["indptr"])}
    made = {k: one if k in SETTINGS else _made_up(one, usual, k) for k, one in thing.items()}
    if {"columns", "data"} <= thing.keys():
        pairs = (zip(thing["columns"], row, strict=True) for row in thing["data"])
        made["data"] = [[_made_up(cell, usual, name) for name, cell in row] for row in pairs]
    if isinstance(thing.get("index"), list) and "data" in thing:
        made["index"] = list(range(len(thing["index"])))
    return made


def _cell(cell: Any, usual: Any) -> Any:
    if cell is None or isinstance(cell, bool):
        return cell and False
    if not isinstance(cell, str):
        return type(cell)(usual if isinstance(usual, int | float) else 0)
    if re.fullmatch(DATE, cell):
        return "2000-01-01" + re.sub(r"\d", "0", cell[10:])
    return usual if isinstance(usual, str) else TEXT


def _zero_example(file: Path) -> None:
    """An exported program keeps its example, and with it any tensor that this is a slice of."""
    import torch
    from torch.utils._pytree import tree_map_only

    new = file.with_suffix(".new")
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(new, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if content and re.search(r"/sample_inputs/|example_inputs", name):
                example = torch.load(io.BytesIO(content), "cpu", weights_only=True)
                torch.save(
                    tree_map_only(torch.Tensor, torch.zeros_like, example), out := io.BytesIO()
                )
                content = out.getvalue()
            target.writestr(name, content)
    new.replace(file)
