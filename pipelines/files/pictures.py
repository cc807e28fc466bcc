"""Encoded images as one array."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from privaudit.audit.errors import InputError


def image_column(table: pd.DataFrame) -> str | None:
    """The column of encoded images: bytes, or Hugging Face's struct of `bytes` and `path`."""
    for name in table.select_dtypes("object", exclude="str").columns:
        first = next(iter(table[name].dropna()), None)
        if isinstance(first, bytes) or (isinstance(first, dict) and "bytes" in first):
            return str(name)
    return None


def decode(cells: Sequence[object], path: Path) -> np.ndarray:
    """Shape (records, channels, height, width), from 0 to 1, as torchvision's ToTensor gives."""
    pictures: list[np.ndarray] = []
    for row, cell in enumerate(cells, 1):
        content = cell["bytes"] if isinstance(cell, dict) else cell
        try:
            with Image.open(io.BytesIO(content if isinstance(content, bytes) else b"")) as image:
                mode = "L" if image.mode in ("1", "L") else "RGB"
                pictures.append(np.atleast_3d(np.asarray(image.convert(mode))))
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{path}: the image in row {row} cannot be decoded. Replace or remove it."
            ) from error
        if pictures[-1].shape[:2] != pictures[0].shape[:2]:
            raise InputError(
                f"{path}: the image in row {row} is not the size of the first. Resize them alike."
            )
    channels = max(picture.shape[2] for picture in pictures)
    array = np.empty((len(pictures), channels, *pictures[0].shape[:2]), dtype=np.float32)
    for place, picture in enumerate(pictures):
        array[place] = picture.transpose(2, 0, 1)
    return np.divide(array, 255, out=array)
