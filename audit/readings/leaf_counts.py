"""Belief propagation between candidates and the leaves that count the rows drawn into them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privaudit.audit.readings.midpoints import Midpoints
from privaudit.audit.readings.reading import Attacker

SUREST = 4.5  # log-odds that no belief or single message passes, so that one can be overruled
STRAY = 0.002  # the share of a leaf's rows that may be unlike any candidate
# Trees share leaves, and would count the same evidence twice. This variance a row makes up for it.
BLUR = 0.04
EXACT_SWEEPS = 10
MANY_MESSAGES = 200_000_000  # more are kept in half the precision


@dataclass(frozen=True)
class Means:
    """What the rows that were drawn into each cell average to."""

    targets: np.ndarray  # outputs by candidates
    means: np.ndarray  # outputs by cells
    variances: np.ndarray | None  # of each cell, averaged over the outputs
    weights: np.ndarray | None  # of the candidates

    def deviations(
        self, rows: np.ndarray, cells: np.ndarray, *, stripped: bool
    ) -> Iterator[np.ndarray]:
        """Numbers for each candidate that sum to zero over the drawn rows of a cell."""
        weights = 1 if self.weights is None else self.weights[rows]
        offsets = self.targets.take(rows, axis=1) - self.means.take(cells, axis=1)
        yield from weights * offsets
        if self.variances is not None and not stripped:
            yield weights * ((offsets**2).mean(axis=0) - self.variances[cells])


@dataclass(frozen=True)
class Cells:
    """The candidates in one tree. A cell is a leaf, or one class of a leaf.

    Cell 0 has those that cannot have been drawn, as their leaf has no row of their class.
    """

    of: np.ndarray  # each candidate's cell
    counts: np.ndarray  # of the distinct rows that were drawn into each
    leaves: np.ndarray  # each cell's leaf
    shares: np.ndarray  # of its leaf's rows
    drawn: np.ndarray  # each candidate's chance to be drawn, were it a member
    means: Means | None = None
    midpoints: Midpoints | None = None
    too_far: np.ndarray | None = None  # the candidates that their leaf's impurity rules out
    is_rough: bool = False  # the counts are estimates
    units: np.ndarray | None = None  # by leaf: its value shows its count to be a multiple of this

    def of_draws(self, rates: np.ndarray) -> "Cells":
        """The cells of a tree that was given each row as often as it was drawn, and counted so."""
        rows, draws = (np.bincount(self.of, one, len(self.counts)) for one in (self.drawn, rates))
        counts = np.minimum(self.counts, 1 + (self.counts - 1) * rows / draws.clip(1e-9))
        return replace(self, counts=counts, is_rough=True)

    def guessed_counts(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """The counts to expect from the shares alone, given that no cell is empty."""
        expected = np.bincount(cells, drawn, len(self.counts))
        sizes = np.bincount(cells, minlength=len(self.counts)).clip(1)
        is_filled = 1 - (1 - expected / sizes) ** sizes
        totals = np.bincount(self.leaves, expected)
        counts = self.shares * totals[self.leaves] / is_filled.clip(0.01)
        if self.units is not None:  # where they are too large for chance to reach the next multiple
            is_shown = (self.units > np.sqrt(totals).clip(1.5)) & (self.units < 3 * totals + 3)
            shown = (totals / self.units.clip(1e-9)).round().clip(1) * self.units
            counts = np.where(is_shown[self.leaves], self.shares * shown[self.leaves], counts)
        return np.where(self.shares > 0, np.maximum(counts, 1), 0)


def log_odds(trees: Sequence[Cells], attacker: Attacker, unseen: float) -> np.ndarray:
    """Each row's log-odds from everything, from the thresholds, and how often it was ruled out.

    `unseen` is the share of the training records that is not among the attacker's rows.
    """
    rows, prior = attacker.rows, float(np.clip(attacker.prior, 0.01, 0.99))
    places = np.full(len(trees[0].of), -1)
    places[rows] = np.arange(len(rows))
    pointed, ruled_out, undrawn, counts = np.zeros(len(rows)), np.zeros(len(rows)), [], []
    for tree in trees:
        cells, drawn, inside = tree.of[rows], tree.drawn[rows], rows[:0]
        if tree.midpoints is not None:
            ends, ratios, inside = tree.midpoints.evidence(places, drawn, prior)
            np.add.at(pointed, ends, ratios)
        if tree.too_far is not None and not attacker.stripped:
            inside = np.append(inside, (far := places[tree.too_far])[far >= 0])
        cells[inside] = 0
        ruled_out += cells == 0
        undrawn.append(inside.astype(np.int32))
        own = tree.guessed_counts(cells, prior * drawn) if attacker.stripped else tree.counts
        counts.append(own.astype(np.float32))

    beliefs = (np.log(prior / (1 - prior)) + pointed).astype(np.float32)
    precision = np.float16 if len(trees) * len(rows) > MANY_MESSAGES else np.float32
    messages = np.zeros((len(trees), len(rows)), precision)
    # Noisy counts settle at once. Exact ones tie the candidates closely, and need small steps.
    is_whole = not attacker.stripped and unseen < 0.05
    step, sweeps = (
        (0.5, EXACT_SWEEPS) if is_whole and trees[0].drawn.mean() > 0.9 else (1, 1 + is_whole)
    )
    for sweep in range(sweeps):
        for tree, message, inside, own in zip(trees, messages, undrawn, counts, strict=True):
            cells, drawn = tree.of.take(rows).astype(np.intp), tree.drawn.take(rows)
            cells[inside] = 0
            others = beliefs - message
            chance = drawn * _chance(others)
            ratio = _count_ratio(cells, chance, own, max(unseen, STRAY))
            if tree.means is not None:
                for one in tree.means.deviations(rows, cells, stripped=attacker.stripped):
                    ratio *= _sum_ratio(cells, chance, drawn, one, max(unseen, STRAY))
            new = np.log((1 - drawn + drawn * ratio).clip(np.exp(-SUREST), np.exp(SUREST)))
            message += (step if sweep else 1) * (new - message)
            beliefs = others + message
    return np.column_stack([4 * np.arcsinh(beliefs / 4), np.log1p(pointed), np.log1p(ruled_out)])


def share_explained(trees: Sequence[Cells], member: np.ndarray) -> float:
    """The share of the counted rows that these candidates can be, by the leaves that they reach."""
    missing, total, excess = 0.0, 0.0, []
    for tree in trees:
        counts, drawn = np.bincount(tree.leaves, tree.counts), tree.drawn[member]
        leaves = tree.leaves[tree.of[member]]
        able = np.bincount(leaves, minlength=len(counts))
        missing += (((counts > 0) if tree.is_rough else counts) - able).clip(0).sum()
        total += counts.sum()
        # A large leaf has enough of any records, but the number of others scatters more.
        expected, sure = (np.bincount(leaves, one, len(counts)) for one in (drawn, drawn**2))
        squares = (counts - expected * counts.sum() / expected.sum()) ** 2
        # Chances that differ are estimates, whose error grows with the leaf.
        usual = expected - sure + (0.05 * expected) ** 2 * (np.ptp(drawn) > 0)
        is_large = (counts > 3) & (expected > 1) & (not tree.is_rough)
        excess.append(((squares - usual) / (drawn.mean() * (counts + expected) + 1e-9))[is_large])
    others = np.concatenate(excess)
    scattered, drawn = 0.0, trees[0].drawn.mean()
    if len(others):  # a bootstrap's counts scatter anyway, and sway the choice of splits a little
        noise = 0 if drawn == 1 else (0.07 + 3 / np.sqrt(len(others))) / drawn
        scattered = others.mean() if others.mean() > noise else 0
    pointed = [tree.midpoints.strangers(member) for tree in trees if tree.midpoints is not None]
    strangers = np.concatenate([np.zeros(100), *pointed]).mean()
    return float(max(1 - max(missing / total, scattered, strangers), 0))


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-SUREST, SUREST))))


def _count_ratio(
    cells: np.ndarray, chance: np.ndarray, counts: np.ndarray, unseen: float
) -> np.ndarray:
    """How much likelier a cell's count is if the candidate was drawn, than if it was not.

    The others' count is taken to be binomial, with its true mean and variance.
    """
    own, spread, strangers = counts.take(cells), chance * (1 - chance), unseen * counts
    excess = _sums(cells, chance, strangers - counts) - chance
    variance = np.maximum(_sums(cells, spread, strangers + BLUR * counts) - spread, 1e-6)
    above, below = own * variance, (own + excess) * (excess + 1) + (own - 1) * variance
    # That binomial may have fewer trials than the count, though the candidates do not.
    limit = np.exp(np.clip(1 - excess / (variance + 0.1), 0, SUREST))
    return np.asarray(above / np.maximum(below, above / limit + 1e-12))


def _sum_ratio(
    cells: np.ndarray, chance: np.ndarray, drawn: np.ndarray, values: np.ndarray, unseen: float
) -> np.ndarray:
    """The same for values that must sum to zero, where the others' sum is taken to be normal."""
    # A bootstrap draws a row several times, which blurs the sum.
    repeats = np.float32(0.26 if drawn[0] < 1 else 0) + unseen / max(1 - unseen, 0.01)
    mean, spread = chance * values, chance * (1 - chance + repeats) * values**2
    total = _sums(cells, mean) - mean
    variance = np.maximum(_sums(cells, spread) - spread, 0) + (repeats + 0.05) * values**2 + 1e-12
    return np.asarray(np.exp(np.clip(-values * (total + values / 2) / variance, -3, 3)))


def _sums(cells: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """For each candidate, the sum over its cell."""
    sums = (
        np.bincount(cells, values)
        if start is None
        else np.bincount(cells, values, len(start)) + start
    )
    return sums.astype(np.float32).take(cells)
