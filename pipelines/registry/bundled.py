"""Data that is saved in a model's folder: its input example, and tables or arrays beside it."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

READERS: dict[str, Callable[[Path], Any]] = {
    ".csv": pd.read_csv,
    ".tsv": pd.read_table,
    ".parquet": pd.read_parquet,
    ".jsonl": lambda path: pd.read_json(path, lines=True),
    ".npy": np.load,
    ".npz": lambda path: dict(np.load(path)),
}


def bundled_data(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path in sorted(folder.rglob("*")):
        place = f"the file {path.relative_to(folder).as_posix()}"
        with suppress(ValueError, OSError):  # not every such file is data
            if path.name == "input_example.json":
                found.setdefault("the input example", []).append(_example(path))
            elif path.suffix.lower() in READERS:
                found[place] = READERS[path.suffix.lower()](path)
    return found


def _example(path: Path) -> Any:
    """As MLflow writes a table, an array, a dictionary of columns, or a single record."""
    content = json.loads(path.read_bytes())
    if isinstance(content, dict) and isinstance(content.get("data"), list):
        if "indptr" in content:
            parts = tuple(content[name] for name in ("data", "indices", "indptr"))
            by_rows = len(content["indptr"]) == content["shape"][0] + 1
            return (sparse.csr_array if by_rows else sparse.csc_array)(parts, content["shape"])
        if "columns" in content or len(content) == 1:
            return pd.DataFrame(content["data"], columns=content.get("columns"))
    if isinstance(content, dict):
        forms = [pd.DataFrame([content]), *map(_array, content.values())]
        with suppress(ValueError):
            forms.append(pd.DataFrame(content))
        return [content, *forms]
    return [content, _array(content)]


def _array(content: Any) -> np.ndarray | None:
    with suppress(ValueError, TypeError):
        return np.atleast_2d(np.asarray(content, dtype=float))
    return None
