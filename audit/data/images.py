"""Arrays that hold images, whichever way round they are stored."""

from collections.abc import Callable
from functools import partial

import numpy as np

from privaudit.audit.data.paged import Paged
from privaudit.audit.data.records import Inputs

SMALLEST_SIDE = 8


def axes(inputs: Inputs) -> tuple[int, int] | None:
    """The axes of height and width, or None if these are not images."""
    shape = inputs.shape
    if len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4):
        found = (1, 2)
    elif len(shape) == 4 and shape[1] <= 4:
        found = (2, 3)
    else:
        return None
    return found if min(shape[axis] for axis in found) >= SMALLEST_SIDE else None


def channels_first(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        return images[:, None]
    return np.moveaxis(images, 3, 1) if axes(images) == (1, 2) else images


def mirror(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.flip(images, _axes(images)[1]))


def shift(images: np.ndarray, down: int, right: int) -> np.ndarray:
    """Move the picture, and repeat its edge into the gap."""
    for axis, step in zip(_axes(images), (down, right), strict=True):
        if step:
            images = images.take(np.arange(images.shape[axis]) - step, axis=axis, mode="clip")
    return images


def viewed(images: Inputs, view: Callable[[np.ndarray], np.ndarray]) -> Paged:
    """The changed images, made only as they are read."""
    return Paged(lambda rows: view(np.asarray(images[rows])), np.arange(len(images)))


def _axes(images: np.ndarray) -> tuple[int, int]:
    if (found := axes(images)) is None:
        raise ValueError(f"an array of shape {images.shape} holds no images")
    return found


# The fixed copies on which every model is asked, besides the image itself.
VIEWS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    mirror,
    partial(shift, down=1, right=0),
    partial(shift, down=0, right=1),
)
