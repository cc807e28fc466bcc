"""Images as one array, as torchvision's ToTensor gives them: channels first, from 0 to 1."""

import io
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from privaudit.audit.data.paged import Paged
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data

Picture = bytes | Path | Image.Image | None
MOST_IN_MEMORY = 2**28  # numbers, so 1 GiB. An audit holds its records several times over


def decode(pictures: Iterable[Picture], count: int, data: Data, source: Path) -> np.ndarray | Paged:
    """Decode images. A large set is kept in a file without a name, which no crash leaves behind."""
    if not count:
        raise InputError(f"{source} holds no images. Check that it is the right place.")
    stored, channels = np.empty(0, np.uint8), 1
    for place, picture in enumerate(pictures):
        name = picture.relative_to(source) if isinstance(picture, Path) else f"in row {place + 1}"
        try:
            pixels = _pixels(picture, data.image_size)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{source}: the image {name} cannot be decoded. Replace or remove it."
            ) from error
        if place == 0:
            stored = _room((count, 3, *pixels.shape[1:]))
        elif pixels.shape[1:] != stored.shape[2:]:
            raise InputError(
                f"{source}: the image {name} is not the size of the first. Set data.image_size in "
                "a job file, or resize them alike."
            )
        stored[place], channels = pixels, max(channels, len(pixels))
    mean, std = _normalisation(data, channels)

    def read(rows: np.ndarray | slice) -> np.ndarray:
        array = np.array(stored[rows, :channels], dtype=np.float32)
        array /= 255
        return array if data.normalize is None else (array - mean) / std

    fits = count * channels * math.prod(stored.shape[2:]) <= MOST_IN_MEMORY
    return read(slice(None)) if fits else Paged(read, np.arange(count))


def _pixels(picture: Picture, size: int | None) -> np.ndarray:
    if not isinstance(picture, Image.Image):
        source = picture if isinstance(picture, Path) else io.BytesIO(picture or b"")
        with Image.open(source) as image:
            return _pixels(image, size)
    if picture.mode.startswith("I;16"):  # convert() would turn nearly all of it white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture = picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    if size is not None:
        picture = ImageOps.fit(picture, (size, size), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def _room(shape: tuple[int, ...]) -> np.ndarray:
    if math.prod(shape) <= MOST_IN_MEMORY:
        return np.empty(shape, np.uint8)
    with tempfile.TemporaryFile() as file:  # it has no name, so a kill leaves nothing
        return np.memmap(file, np.uint8, "w+", shape=shape)


def _normalisation(data: Data, channels: int) -> tuple[np.ndarray, np.ndarray]:
    given = ([0.0], [1.0]) if data.normalize is None else (data.normalize.mean, data.normalize.std)
    mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in given)
    if {len(mean), len(std)} - {1, channels}:
        raise InputError(f"data.normalize needs a mean and a std for each of {channels} channels.")
    return mean, std
