"""Distance to the decision boundary, found from labels alone by HopSkipJump (Chen et al. 2020)."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.inference.attack import Attack, from_target
from privaudit.audit.inference.context import Context
from privaudit.audit.schema.errors import NotApplicable

STARTS = 4
BISECTIONS = 9
HALVINGS = 4
FIRST_DIRECTIONS = 40
NUMBERS_AT_ONCE = 400_000

Crossed = Callable[[np.ndarray], np.ndarray]  # which of these points lie beyond their boundary


def _signed_distances(context: Context, records: Records) -> np.ndarray:
    """The distance to the nearest wrong answer or, for a wrong one, minus that to a right one."""
    points, ask = _as_points(context, records)
    classes, answers = context.target.task.positions(records.labels), ask(points)
    rng, budget = np.random.default_rng(context.settings.seed), context.settings.query_budget
    axis = 0 if records.inputs.ndim == 2 else None
    limits = points.min(axis=axis), points.max(axis=axis)
    right, distances = answers == classes, np.zeros(len(points))

    # Other records supply the starting points. One with no start counts as far from any boundary.
    starts = np.zeros((len(points), STARTS), dtype=int)
    for label in np.unique(classes):
        for side in (True, False):
            rows = (classes == label) & (right == side)
            beyond = np.flatnonzero((answers == label) != side)
            starts[rows] = rng.choice(beyond, (rows.sum(), STARTS)) if len(beyond) else -1
    searched = np.flatnonzero(starts[:, 0] >= 0)
    directions = _directions(records, rng)
    batches = np.array_split(searched, max(len(searched) * points.shape[1] // NUMBERS_AT_ONCE, 1))
    for number, rows in enumerate(batches if len(searched) else []):
        context.progress("Searching for decision boundaries", number, len(batches))

        def crossed(tried: np.ndarray, rows: np.ndarray = rows) -> np.ndarray:
            return np.asarray((ask(np.clip(tried, *limits)) == classes[rows]) != right[rows])

        found = hop_skip_jump(points[rows], points[starts[rows].T], crossed, directions, budget - 1)
        distances[rows] = _length(np.clip(found, *limits) - points[rows])[:, 0]
    context.progress("Searching for decision boundaries", len(batches), len(batches))
    distances[starts[:, 0] < 0] = distances.max() + 1
    return np.where(right, distances, -distances)


def hop_skip_jump(
    origins: np.ndarray,
    starts: np.ndarray,
    crossed: Crossed,
    directions: Callable[[int], np.ndarray],
    budget: int,
) -> np.ndarray:
    """For each origin, the nearest point found beyond the boundary, in `budget` queries or fewer.

    All origins move in step, so every query is a batch. Each of `starts` holds one crossed point
    for each origin.
    """

    def bisect(far: np.ndarray) -> np.ndarray:
        low, high = np.zeros((len(far), 1), np.float32), np.ones((len(far), 1), np.float32)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            beyond = crossed(origins + middle * (far - origins))[:, None]
            low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
        return np.asarray(origins + high * (far - origins))

    def nearer(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(_length(one - origins) <= _length(other - origins), one, other)

    best = bisect(starts[0])
    for start in starts[1:]:
        best = nearer(best, bisect(start))
    left, point, turn = budget - len(starts) * BISECTIONS, best, 0
    while (
        count := min(int(FIRST_DIRECTIONS * (turn + 1) ** 0.5), left - HALVINGS - BISECTIONS)
    ) >= 10:
        turn, left = turn + 1, left - count - HALVINGS - BISECTIONS
        distance, tried = _length(point - origins), directions(count)
        # Wide enough to reach across what bisection leaves between the point and the boundary.
        radius = distance * min(origins.shape[1] ** 0.5 * 2.0 ** (2 - BISECTIONS), 0.5)
        beyond = np.stack([crossed(point + radius * way) for way in tried], axis=1)
        signs = beyond * np.float32(2) - 1
        mean = signs.mean(axis=1, keepdims=True)
        normal = (signs - np.where(np.abs(mean) < 1, mean, 0)) @ tried
        step = normal / (_length(normal) + 1e-12) * distance / turn**0.5
        landed = np.zeros((len(point), 1), bool)
        for _ in range(HALVINGS):
            landed |= crossed(point + step)[:, None]
            step = np.where(landed, step, step / 2)
        point = bisect(np.where(landed, point + step, point))
        best = nearer(best, point)
    return best


def _directions(records: Records, rng: np.random.Generator) -> Callable[[int], np.ndarray]:
    """Random unit vectors. For images they are coarse, which finds the normal sooner."""
    shape, axes = records.features.shape[1:], images.axes(records.inputs) or ()

    def draw(count: int) -> np.ndarray:
        coarse = [-(-size // 2) if axis in axes else size for axis, size in enumerate(shape, 1)]
        noise = rng.standard_normal((count, *coarse), dtype=np.float32)
        for axis in axes:
            noise = noise.take(np.arange(shape[axis - 1]) // 2, axis=axis)
        flat = noise.reshape(count, -1)
        return np.asarray(flat / _length(flat))

    return draw


def _as_points(
    context: Context, records: Records
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The records as vectors with columns on one scale, and the model as a function of those."""
    inputs = records.inputs
    kinds = inputs.dtypes if isinstance(inputs, pd.DataFrame) else [inputs.dtype]
    if records.identifiers or any(dtype.kind not in "iuf" for dtype in kinds):
        raise NotApplicable("Distance has no meaning for text or category columns.")
    values = np.asarray(inputs, dtype=np.float32).reshape(len(inputs), -1)
    if np.isnan(values).any():
        raise NotApplicable("Distance has no meaning for empty cells.")
    spread = values.std(axis=0)
    scale = np.where(spread > 0, spread, 1) if inputs.ndim == 2 else np.float32(1)

    def ask(points: np.ndarray) -> np.ndarray:
        plain = (points * scale).reshape(len(points), *inputs.shape[1:])
        if isinstance(inputs, pd.DataFrame):
            whole = dict.fromkeys(inputs.select_dtypes("integer").columns, 0)
            given = pd.DataFrame(plain, columns=inputs.columns).round(whole).astype(inputs.dtypes)
        else:
            rounded = plain if inputs.dtype.kind == "f" else plain.round()
            given = rounded.astype(inputs.dtype, copy=False)
        return np.asarray(context.target(given).argmax(axis=1))

    return values / scale, ask


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(vectors, axis=1, keepdims=True))


BOUNDARY = Attack(
    "boundary",
    "Distance to the boundary",
    "Li and Zhang 2021",
    "labels",
    from_target("boundary"),
    query=_signed_distances,
    sampled=True,
)
