"""Where labelled images come from: Parquet, a folder of class folders, or torchvision."""

import inspect
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
import pyarrow as pa
import pyarrow.dataset
from PIL import Image

from privaudit.audit.data.paged import Paged
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import TORCHVISION, Data
from privaudit.pipelines.data.readers.pictures import decode

ImageSet = tuple[pd.DataFrame, np.ndarray | Paged]
# Pillow also opens PDFs, videos and data formats, which a stray file may well be.
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_parquet_images(path: Path, data: Data) -> ImageSet | None:
    """Read the images, if a column holds bytes or Hugging Face's struct of `bytes` and `path`."""
    dataset = pyarrow.dataset.dataset(path)
    if (column := next((f.name for f in dataset.schema if _holds_bytes(f.type)), None)) is None:
        return None
    table = pd.read_parquet(path, columns=[n for n in dataset.schema.names if n != column])
    batches = dataset.to_batches([column], batch_size=256, batch_readahead=1, fragment_readahead=1)
    cells = (cell for batch in batches for cell in batch[0].to_pylist())
    pictures = (cell["bytes"] if isinstance(cell, dict) else cell for cell in cells)
    return table, decode(pictures, dataset.count_rows(), data, path)


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def image_files(folder: Path) -> list[Path]:
    """The images below a folder, without what operating systems leave among them."""
    found = []
    for inside, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(inside, name) for name in files if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in SUFFIXES)


def read_folder(folder: Path, data: Data) -> ImageSet:
    """Read a folder of class folders. A record's id is its path inside it."""
    files = image_files(folder)
    inside = [path.relative_to(folder) for path in files]
    if loose := [path for path in inside if len(path.parts) == 1]:
        raise InputError(
            f"{folder}: the image {loose[0]} is in no class's folder. Give a folder with one "
            "folder of images for each class."
        )
    labels = [path.parts[0] for path in inside]
    tops = {label.lower() for label in labels}
    if "train" in tops and tops & {"test", "val"}:
        raise InputError(f"{folder} holds splits, not classes. Give {folder / 'train'}.")
    table = pd.DataFrame({"id": [path.as_posix() for path in inside], "label": labels})
    return table, decode(files, len(files), data, folder)


def read_torchvision(source: Path, data: Data) -> ImageSet:
    """Read one of torchvision's sets. A record's id is its index in the split."""
    name, *split = source.as_posix().removeprefix(TORCHVISION).split("/")
    dataset, labels = _torchvision_set(name, [part.lower() for part in split]), []

    def picture(place: int) -> Image.Image:
        image, label = dataset[place]
        if not isinstance(image, Image.Image) or not isinstance(label, int | np.integer):
            raise InputError(
                f"{source} does not give each image one class. Choose a set that does."
            )
        labels.append(int(label))
        return image

    array = decode(map(picture, range(len(dataset))), len(dataset), data, source)
    return pd.DataFrame({"id": np.arange(len(labels)).astype(str), "label": labels}), array


def _torchvision_set(name: str, split: list[str]) -> Any:
    from torchvision import datasets

    known = {one.lower(): getattr(datasets, one) for one in datasets.__all__ if one[0].isupper()}
    if (kind := known.get(re.sub(r"[-_ ]", "", name.lower()))) is None:
        raise InputError(
            f"torchvision has no data set {name!r}. Write, say, {TORCHVISION}MNIST/train, or "
            "FashionMNIST, CIFAR10, CIFAR100 or SVHN."
        )
    takes = {
        parameter
        for parent in kind.__mro__
        for parameter in inspect.signature(parent.__init__).parameters
    }
    options: dict[str, Any] = {"download": True} if "download" in takes else {}
    if "split" in takes and split:
        options["split"], *split = split
    if "train" in takes and split[:1] in (["train"], ["test"]):
        options["train"] = split.pop(0) == "train"
    if split or ({"train", "split"} & takes) - set(options):
        raise InputError(f"Name the split of {name} as in {TORCHVISION}{name}/train, or /test.")
    root = os.environ.get("PRIVAUDIT_DATASETS") or platformdirs.user_cache_path("privaudit")
    try:
        return kind(Path(root).expanduser(), **options)
    except (RuntimeError, OSError, ValueError, TypeError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"torchvision cannot load {name} into {root} ({cause}). Check the split and the "
            "connection, or set PRIVAUDIT_DATASETS to the folder that holds the set."
        ) from error
