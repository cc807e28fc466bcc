"""Finding each input of a model that takes several arrays, in .npz files or in columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from privaudit.audit.data.packing import Packing, packed
from privaudit.audit.models.native import Native
from privaudit.audit.models.several import taking_packed
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.data_file import DataFile


def with_tensors(
    native: Native, signed: Sequence[str], files: Mapping[str, DataFile], data: Data
) -> tuple[Native, Mapping[str, DataFile]]:
    """The model and the files, with several inputs packed in one. The signature's are `signed`."""
    first = next(iter(files.values()))
    if native.packing is not None or not (names := _names(native, signed, first, data)):
        return native, files
    arrays = {role: {name: _array(file, name) for name in names} for role, file in files.items()}
    packing, *others = map(Packing.of, arrays.values())
    if any(one.shapes != packing.shapes for one in others):
        raise InputError("The arrays are not shaped alike in all the files. Store them alike.")
    files = {
        role: replace(
            file,
            array=packed(arrays[role]),
            table=file.table.drop(columns=[*filter(None, map(file.find, names))]),
        )
        for role, file in files.items()
    }
    return taking_packed(native, packing), files


def _names(native: Native, signed: Sequence[str], file: DataFile, data: Data) -> Sequence[str]:
    """The arrays to give the model, in its order. None if it takes one."""
    own = native.tensors
    for names in (own, signed):
        if len(names) > 1 and all(name.lower() in file.arrays or file.find(name) for name in names):
            return names
    roles = (data.id, data.subject, data.weight, *data.sensitive, *data.drop)
    taken = {"y", "id", *(name.lower() for name in roles if name)}
    rest = [name for name in file.arrays if name not in taken]
    if len(wanted := own or signed) > 1:
        if own and len(rest) == len(wanted):
            return _in_order_of(wanted, rest)
        raise _not_found(file, wanted)
    if not file.arrays or "x" in file.arrays:
        return ()
    if native.network is None:
        raise InputError(f"{file.name} has no array 'x'. Save it with np.savez(path, x=…, y=…).")
    return rest  # as a dictionary


def _in_order_of(wanted: Sequence[str], names: list[str]) -> list[str]:
    """By their endings, as an exported program names a dictionary's entries; or else as stored."""
    found = [max((n for n in names if one.endswith(n)), key=len, default="") for one in wanted]
    return found if sorted(found) == sorted(names) else names


def _array(file: DataFile, name: str) -> np.ndarray:
    if (array := file.arrays.get(name.lower())) is None:
        if (column := file.find(name)) is None:
            raise _not_found(file, [name])
        try:
            array = np.array(file.table[column].tolist())
        except ValueError:
            array = np.array([None])
    if array.dtype.kind not in "biuf" or array.shape[:1] != (len(file.table),):
        raise InputError(
            f"{file.name}: the input {name!r} must be numbers, in one shape for every record."
        )
    return array


def _not_found(file: DataFile, names: Sequence[str]) -> InputError:
    return InputError(
        f"The model takes several inputs, and {file.name} does not hold {', '.join(names)}. Save "
        "each under its name, as an array in a .npz file or as a column of a Parquet file."
    )
