"""The files that models are kept in: opening one, and writing another model in its format.

A model's own environment runs this too, so it keeps to Python 3.8.
"""

from __future__ import annotations

import bz2
import copy
import gzip
import importlib
import io
import lzma
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from privaudit.audit.flavors.conforming import UnwritableError, maker_of

HEAD = 64
PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x78": zlib}
DAMAGED = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
)
OUR_CLASS = re.compile(rb"privaudit\.(audit|pipelines)\.")


class Format(NamedTuple):
    read: Callable[[Path], Any]
    write: Callable[[Any, Path], bytes]  # as the file at that path was written
    library: str | None = None  # the only one whose models it holds


def format_of(file: Path) -> Format | None:
    """The format that the file's first bytes show, if a model may be in it."""
    return _own_format(file) or (
        PACKED if any(_own_format(one) for one in _unpacked(file)) else None
    )


def _own_format(file: Path) -> Format | None:
    with file.open("rb") as stream:
        head = stream.read(HEAD)
    if head.startswith(b"PK\3\4") and zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
        return next((one for name, one in IN_ARCHIVE.items() if name in names), None)
    if (packer := _packer(head)) is not None:
        try:
            head = packer.decompress(file.read_bytes())[:HEAD]
        except DAMAGED:
            return None
    fitting = (one for sign, one in BY_HEAD.items() if re.match(sign, head, re.DOTALL))
    found = next(fitting, None)
    return found if packer is None or found is PICKLE else None


def content_for(model: Any, file: Path, form: Format) -> bytes:
    """What the file would hold with that model in it."""
    if form.library not in (None, maker_of(model)):
        raise misfit(model, str(form.library))
    return form.write(model, file)


def misfit(model: Any, library: str) -> UnwritableError:
    return UnwritableError(
        f"The new model is a {type(model).__name__}, and the version is saved as a model of "
        f"{library}. Have the recipe return such a model."
    )


def _packer(head: bytes) -> Any:
    return next((one for sign, one in PACKERS.items() if head.startswith(sign)), None)


def _unpacked(file: Path) -> Iterator[Path]:
    """Each file in an archive, for as long as it is looked at. A wheel is someone's library."""
    with tempfile.TemporaryDirectory() as folder, suppress(*DAMAGED):
        for name, content in () if file.suffix == ".whl" else _members(file):
            (member := Path(folder, f"member{Path(name).suffix}")).write_bytes(content)
            yield member


def _members(file: Path) -> Iterator[tuple[str, bytes]]:
    with file.open("rb") as stream:
        head = stream.read(HEAD)
    if head.startswith(b"PK\3\4"):
        with zipfile.ZipFile(file) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist())
    elif tarfile.is_tarfile(file):
        with tarfile.open(file) as tar:
            streams = ((one.name, tar.extractfile(one)) for one in tar if one.isfile())
            yield from ((name, one.read()) for name, one in streams if one)
    elif (packer := _packer(head)) is not None:
        yield file.stem, packer.decompress(file.read_bytes())


def _from_packed(file: Path) -> list[Any]:
    return [form.read(one) for one in _unpacked(file) if (form := _own_format(one))]


def _packed(models: Any, file: Path) -> bytes:
    raise UnwritableError(
        f"The version's archive {file.name} holds the old weights, and privaudit writes no "
        "archives. Log the model without it, or with its files unpacked."
    )


def _standalone(content: bytes) -> bytes:
    if OUR_CLASS.search(content):
        raise UnwritableError(
            "The new model has a part that only privaudit can load. Give a --recipe that trains "
            "the model with its own library."
        )
    return content


def _saved(save: Callable[[str], Any], name: str) -> bytes:
    """What a library writes, which goes by the file's name."""
    with tempfile.TemporaryDirectory() as folder:
        save(str(file := Path(folder, name)))
        return file.read_bytes()


def _module(name: str) -> Any:
    return importlib.import_module(name)


def _pickled(model: Any, file: Path) -> bytes:
    """A plain pickle, which pickle, cloudpickle, joblib and pandas all read."""
    content = _standalone(cloudpickle.dumps(model))
    with file.open("rb") as stream:
        packer = _packer(stream.read(HEAD))
    return content if packer is None else bytes(packer.compress(content))


def _from_skops(file: Path) -> Any:
    skops = _module("skops.io")
    return skops.load(file, trusted=skops.get_untrusted_types(file=file))


def _skops(model: Any, file: Path) -> bytes:
    skops = _module("skops.io")
    content = bytes(skops.dumps(model))
    for name in {*skops.get_untrusted_types(data=content)} - {
        *skops.get_untrusted_types(file=file)
    }:
        module = name.rpartition(".")[0]
        is_recipe = module in cloudpickle.list_registry_pickle_by_value()
        if is_recipe or module not in sys.modules or module.startswith(("privaudit.", "__main__")):
            raise UnwritableError(
                f"The version is saved with skops, which cannot hold {name.rpartition('.')[2]} of "
                "the new model. Have the recipe use only classes that the version is served with, "
                'or log the model with serialization_format="cloudpickle".'
            )
    return content


def _lightgbm(model: Any, file: Path) -> bytes:
    return str(getattr(model, "booster_", model).model_to_string()).encode()


def _xgboost(model: Any, file: Path) -> bytes:
    with file.open("rb") as stream:
        head = stream.read(2)
    kind = "ubj" if head == b"{L" else "json" if head.startswith(b"{") else "deprecated"
    return _saved(model.save_model, f"model.{kind}")


def _from_xgboost(file: Path) -> Any:
    return _module("xgboost").Booster(model_file=bytearray(file.read_bytes()))


def _catboost(kind: str) -> Format:
    return Format(
        lambda file: _module("catboost").CatBoost().load_model(str(file), kind),
        lambda model, file: _saved(lambda path: model.save_model(path, kind), "model"),
        "CatBoost",
    )


def _from_torch(file: Path) -> Any:
    return _module("torch").load(file, map_location="cpu", weights_only=False)


def _torch(model: Any, file: Path) -> bytes:
    torch, stream = _module("torch"), io.BytesIO()
    if isinstance(model, torch.jit.ScriptModule):
        torch.jit.save(model, stream)
    elif isinstance(model, torch.nn.Module):  # whose class may have no file
        torch.save(model, stream, pickle_module=cloudpickle)
    else:
        torch.save(model, stream)
    return _standalone(stream.getvalue())


def _script(model: Any, file: Path) -> bytes:
    try:
        model = _module("torch").jit.script(model)
    except Exception:  # not all code can be compiled, and MLflow loads a plain module too
        if not (file.parent / "pickle_module_info.txt").exists():
            raise
    return _torch(model, file)


def _program(model: Any, file: Path) -> bytes:
    """The old program with the new weights, or else a new one that takes the same inputs."""
    torch, stream = _module("torch"), io.BytesIO()
    program = torch.export.load(file)
    given = [one.meta["val"] for one in program.module().graph.nodes if one.op == "placeholder"]
    blank = tuple(map(_blank, given))
    if _takes_weights(program, model, blank):  # its example may be anyone's record
        blanked = _module("torch.utils._pytree").tree_map_only
        program._example_inputs = blanked(torch.Tensor, torch.zeros_like, program.example_inputs)
    else:
        free = [dict.fromkeys(_free(one), torch.export.Dim.AUTO) for one in given]
        program = torch.export.export(copy.deepcopy(model), blank, dynamic_shapes=free)
    torch.export.save(program, stream)
    return stream.getvalue()


def _free(given: Any) -> list[int]:
    """The dimensions of a program's input that may have any size."""
    return [place for place, size in enumerate(given.shape) if not isinstance(size, int)]


def _blank(given: Any) -> Any:
    rows = 2 if 0 in _free(given) else given.shape[0]
    return _module("torch").zeros((rows, *map(int, given.shape[1:])), dtype=given.dtype)


def _takes_weights(program: Any, model: Any, blank: tuple[Any, ...]) -> bool:
    """Put the module's weights into the program, and tell whether the two then answer alike."""
    torch, leaves = _module("torch"), _module("torch.utils._pytree").tree_leaves

    def plain(name: str) -> str:  # as `exported.Program` spells it
        return re.sub("^at_", "", name).replace(".", "_")

    def numbers(outputs: Any) -> Any:
        return torch.cat([one.ravel().double() for one in leaves(outputs) if torch.is_tensor(one)])

    new, chance = {plain(k): v for k, v in model.state_dict().items()}, torch.Generator()
    with torch.no_grad():
        for name, tensor in (*program.state_dict.items(), *program.constants.items()):
            if (weights := new.get(plain(name))) is not None and weights.shape == tensor.shape:
                tensor.copy_(weights)
            elif name in program.state_dict:
                return False
        trial = [torch.rand(one.shape, generator=chance).to(one.dtype) for one in blank]
        theirs = numbers(copy.deepcopy(program.module())(*trial))
        try:
            ours = numbers(model(*trial))
        except RuntimeError:  # it was trained in another precision. A later check compares them
            return True
    return bool(ours.shape == theirs.shape and torch.allclose(ours, theirs, 1e-3, 1e-3, True))


def _keras(suffix: str) -> Format:
    return Format(
        lambda file: _module("keras").models.load_model(str(file), compile=False),
        lambda model, file: _saved(model.save, f"model{suffix}"),
        "Keras",
    )


PICKLE = Format(lambda file: _module("joblib").load(file), _pickled)
PACKED = Format(_from_packed, _packed)
SKOPS, TORCH = Format(_from_skops, _skops), Format(_from_torch, _torch)
# By the name of a file in the archive. The first that fits is taken.
IN_ARCHIVE = {
    "schema.json": SKOPS,
    "model.weights.h5": _keras(".keras"),
    **dict.fromkeys(
        ("archive_format", "serialized_exported_program.json"),
        Format(lambda file: _module("torch").export.load(file).module(), _program, "PyTorch"),
    ),
    "constants.pkl": Format(
        lambda file: _module("torch").jit.load(file, "cpu"), _script, "PyTorch"
    ),
    "data.pkl": TORCH,
}
BY_HEAD = {
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF": TORCH,  # before release 1.6
    rb"\x80[\2-\5]": PICKLE,
    rb"tree\r?\nversion=": Format(
        lambda file: _module("lightgbm").Booster(model_file=str(file)), _lightgbm, "LightGBM"
    ),
    rb'\{(L\0{7}.|\s*")learner|binf': Format(_from_xgboost, _xgboost, "XGBoost"),
    rb"CBM1": _catboost("cbm"),
    rb'\{\s*"(ctr_data|features_info)"': _catboost("json"),
    rb"\x89HDF": _keras(".h5"),
    rb".{5}\0\0\0\{": Format(
        lambda file: _module("safetensors.torch").load(file.read_bytes()),
        lambda weights, file: _module("safetensors.torch").save(weights),
    ),
}
