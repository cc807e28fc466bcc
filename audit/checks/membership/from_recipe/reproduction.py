"""Whether a recipe, given the members, makes the version again."""

import numpy as np
from scipy import special

from privaudit.audit.checks.membership.from_recipe.models import Models
from privaudit.audit.inference.each_output import of_output
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.resemblance import loss_of

# Squared distances. Models of two halves with no record in common lie `apart`, and a model of other
# records from the same source lies halfway between that and what a seed alone changes.
TOLERANCE = 0.005  # of `apart`, for solvers and rounding. It is about what 2% other records change
ROUNDING = 1e-8
SEED_MARGIN = 1.15  # over the repeat that is furthest from the others
LOSS_TOLERANCE = 0.2  # of the gap that training on a record makes. Other records give 0.3 to 1.3
FEWEST_WEIGHED = 30  # a smaller class would make the distance noisy


def reproduces(models: Models, repeats: int) -> bool:
    """Whether the version is as near to the recipe's models as they are to each other: on the
    members, in each class alike, and on records that none of them saw.

    A few repeats may happen to agree closely, so a version that stands out meets twice as many.
    """
    return _is_among(models, repeats) or _is_among(models, 2 * repeats)


def _is_among(models: Models, repeats: int) -> bool:
    pair, ours, theirs = models.halves(2), models.version, models.repeats(repeats)
    if "each" not in ours:
        confidence = [ours["confidence"][:, 0], theirs["confidence"][:, :, 0]]
        return _is_alike(np.column_stack(confidence), pair)
    # Of several labels, each is a test that chance may fail. The least alike must pass.
    each = np.concatenate([ours["each"][:, None], theirs["each"]], axis=1)
    spread = special.expit(each / 2)
    ratios = spread.var(axis=1).mean(axis=0) / (spread[:, 1:].var(axis=1).mean(axis=0) + ROUNDING)
    place = int(ratios.argmax())
    return _is_alike(each[:, :, place], of_output(pair, place))


def _is_alike(confidence: np.ndarray, pair: Evidence) -> bool:
    """The version's confidence is the first column, and the members are the first rows."""
    halves, size = pair.references["confidence"][:, :, 0], len(pair.inside)
    if np.ptp(halves) > 0 and _ignores_records(halves, confidence[:size, 0]):
        return False
    answers = special.expit(confidence / 2)
    between_halves = np.diff(special.expit(halves / 2))[:, 0] ** 2
    _, place, counts = np.unique(pair.classes, return_inverse=True, return_counts=True)
    by_class = 1 / np.maximum(counts, FEWEST_WEIGHED)[place]
    return (
        _is_near(answers[:size], between_halves.mean())
        and _is_near(answers[:size], np.average(between_halves, weights=by_class), by_class)
        and _is_near(answers[size:], between_halves.mean())
        and _fits_alike(loss_of(confidence[:size]), pair)
    )


def _ignores_records(halves: np.ndarray, version: np.ndarray) -> bool:
    """Whether the recipe gives the version back whatever it is given, members and all."""
    varied = len(np.unique(version)) > min(len(version) / 20, 50)
    return varied and bool(np.allclose(halves, version[:, None], rtol=1e-7, atol=1e-7))


def _is_near(answers: np.ndarray, apart: float, weights: np.ndarray | None = None) -> bool:
    """The version's answers are the first column."""
    squares = (answers[:, :, None] - answers[:, None, :]) ** 2
    distances, tolerance = np.average(squares, 0, weights), TOLERANCE * apart + ROUNDING
    ours, among = distances[0, 1:], distances[1:, 1:].sum(axis=1) / (len(distances) - 2)
    usual = among.mean()
    allowed = max(usual + min(usual, (apart - usual) / 4), SEED_MARGIN * among.max())
    return bool(ours.min() <= tolerance or ours.mean() <= allowed + tolerance)


def _fits_alike(losses: np.ndarray, pair: Evidence) -> bool:
    """Whether the version fits these members as well as the recipe does. Where seeds scatter the
    answers widely, that still shows a model of other records, or one trained for longer."""
    halves = loss_of(pair.references["confidence"][:, :, 0])
    gap = halves[~pair.inside].mean() - halves[pair.inside].mean()
    excess = losses[:, 0] - losses[:, 1:].mean(axis=1)
    by_seed, by_record = losses[:, 1:].mean(axis=0).std(ddof=1), excess.std() / len(excess) ** 0.5
    return bool(abs(excess.mean()) <= max(LOSS_TOLERANCE * gap, 4 * by_seed, 3 * by_record, 1e-5))
