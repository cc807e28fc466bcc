"""A data file in any of its formats, before anything is known of the model."""

import hashlib
import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from privaudit.audit.errors import InputError
from privaudit.audit.labels import flatten
from privaudit.audit.paged import Paged
from privaudit.pipelines.files import image_sets
from privaudit.pipelines.files.delimited import plain_name, read_delimited
from privaudit.pipelines.files.documents import existing, read_text
from privaudit.pipelines.job import Data, is_torchvision

NO_LABEL = "(no label)"
FORMATS = ".csv, .tsv, .parquet, .jsonl or .npz, or as folders of images"


@dataclass(frozen=True)
class DataFile:
    """`table` has a row for each record. The features are among its columns, or else in `array`."""

    name: str
    table: pd.DataFrame
    array: np.ndarray | Paged | None = None
    decoded: bool = False  # the array was decoded from images, so its layout is ours to choose
    label: str | None = None  # what the format itself calls these
    id: str | None = None
    text: str | None = None
    local_ids: bool = False  # they are places in this set, and mean others in the next

    def find(self, name: str | None) -> str | None:
        """The column of that name, in whatever letter case."""
        if name is None or name in self.table.columns:
            return name
        alike = [column for column in self.table.columns if plain_name(column) == plain_name(name)]
        return alike[0] if len(alike) == 1 else None


def read_data(
    path: Path, data: Data, text: Collection[str] = (), wanted: Collection[str] = ()
) -> DataFile:
    """`text` names feature columns that hold text, and `wanted` all that the model takes."""
    if data.task == "language":
        return read_texts(path, data)
    suffix = path.suffix.lower()
    if is_torchvision(path) or (existing(path, "data file").is_dir() and suffix != ".parquet"):
        read = image_sets.read_torchvision if is_torchvision(path) else image_sets.read_folder
        table, array = read(path, data)
        return DataFile(str(path), table, array, True, label="label", id="id", local_ids=True)
    text = [*text, data.text] if data.text else text
    try:
        if suffix in (".csv", ".tsv", ".txt"):
            roles = [name for name in (data.label, data.id, data.subject) if name]
            return DataFile(str(path), read_delimited(path, roles, text, wanted))
        if suffix == ".npz":
            return _read_arrays(path)
        if suffix in (".jsonl", ".ndjson"):
            return DataFile(str(path), _read_json_lines(path))
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, data)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        # The library's own message may quote a record.
        raise InputError(
            f"{path} cannot be read as a {suffix} file ({type(error).__name__}). Check that it is "
            "whole, and in that format."
        ) from error
    raise InputError(f"{path} is not in a format that can be read. Save it as {FORMATS}.")


def read_texts(path: Path, data: Data) -> DataFile:
    """A table; a .txt file, with a text on each line; or a folder, with a text in each file."""
    column, suffix = data.text or "text", existing(path, "data file").suffix.lower()
    if path.is_dir() and suffix != ".parquet":
        found = sorted(one for one in path.rglob("*") if one.is_file())
        names = [one.relative_to(path).as_posix() for one in found]
        names = [name for name in names if not name.startswith(".") and "/." not in name]
        table = pd.DataFrame(
            {"id": names, column: [read_text(path / n, "text file") for n in names]}
        )
        file = DataFile(str(path), table, id="id", local_ids=True)
    elif suffix == ".txt":
        lines = [line for line in read_text(path, "data file").split("\n") if line.strip()]
        file = DataFile(str(path), pd.DataFrame({column: lines}))
    else:
        file = read_data(path, data.model_copy(update={"task": None}), [column])
    if file.find(column) is None:
        taken = {file.find(name) for name in (data.id, data.subject, *data.drop, *data.sensitive)}
        others = [str(name) for name in file.table.columns if name not in taken]
        if data.text or len(others) != 1:
            raise InputError(
                f"{path} has no column {column!r}. Name the text's with --text. It may be one of: "
                f"{', '.join(others[:30])}."
            )
        column = others[0]
    return replace(file, table=file.table.assign(**{NO_LABEL: 0}), label=NO_LABEL, text=column)


def _read_json_lines(path: Path) -> pd.DataFrame:
    rows = []
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            try:
                rows += [{**json.loads(line)}] if line.strip() else []
            except (json.JSONDecodeError, TypeError) as error:
                raise InputError(
                    f"{path}, line {number}: not a JSON object. Give one record on each line."
                ) from error
    return pd.DataFrame(rows)


def _read_arrays(path: Path) -> DataFile:
    with np.load(path) as archive:  # never with pickle, which would run code from the file
        try:
            arrays = {name.lower(): archive[name] for name in archive.files}
        except ValueError as error:
            raise InputError(
                f"{path} holds pickled objects. Save text with .astype(str)."
            ) from error
    if missing := [name for name in ("x", "y") if name not in arrays]:
        raise InputError(
            f"{path} has no array {missing[0]!r}. Save it with np.savez(path, x=…, y=…)."
        )
    x, y = arrays.pop("x"), flatten(arrays.pop("y"))
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        raise InputError(f"{path}: x must be numbers, with a row for each record.")
    for name, values in (("y", y), ("id", arrays.get("id", y))):
        if values.shape != x.shape[:1]:
            raise InputError(
                f"{path}: x has {len(x):,} records, but {name} has {values.size:,}. Save one for "
                "each."
            )
    others = {name: flatten(values) for name, values in arrays.items() if values.shape == y.shape}
    return DataFile(
        str(path),
        pd.DataFrame({"y": y, **others}),
        x,
        label="y",
        id="id" if "id" in others else None,
    )


def _read_parquet(path: Path, data: Data) -> DataFile:
    table, array = image_sets.read_parquet_images(path, data) or (pd.read_parquet(path), None)
    table = table.reset_index(drop=table.index.names == [None]).rename(columns=str)
    if array is None:
        return DataFile(str(path), table)
    return DataFile(str(path), table, array, decoded=True, label="label")


def is_there(source: Path) -> bool:
    return is_torchvision(source) or source.exists()


def source_digest(source: Path) -> str:
    """torchvision checks its own sets, so their name will do."""
    if source.is_file():
        return file_digest(source)
    files = sorted(path for path in source.rglob("*") if path.is_file())
    lines = [f"{path.relative_to(source).as_posix()} {file_digest(path)}" for path in files]
    return hashlib.sha256("\n".join(lines or [source.as_posix()]).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
