"""Who is a member, from noisy linear equations in the memberships.

The answer is the least committed one that satisfies them: each candidate's log-odds are its prior
ones plus a weighted sum of its terms. The weights minimise a convex function, the dual of maximum
entropy. Between rounds of descent the noise is estimated again, and each candidate's own pull on
its leaves is taken out, as in approximate message passing (Donoho, Maleki and Montanari 2009).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from privaudit.audit.readings.boosting.equations import Equations

STEPS = 32  # in a round
FEWEST_ROUNDS, MOST_ROUNDS, WORK = 5, 12, 30_000_000  # rounds times the entries of the equations
BLURRED = 0.05  # with more missing members than this for each candidate, one round finds all
SETTLED = 0.003  # the mean change of the chances in a round
FIRST_NOISE, LEAST_NOISE = 0.02, 1e-5
# Leaves overlap, so the precision that they add up to is too high: the more so, the higher it is.
NEW_SHARE, MOST_PRECISION = 0.6, 5.0
DAMPING = 0.2  # a candidate that seems settled may move again, which the steps must allow for


@dataclass(frozen=True)
class Problem:
    equations: Equations
    gaps: np.ndarray  # the sums, less what they would be if each candidate counted as `usual`
    noise: np.ndarray  # their variance, as far as it is known
    held: np.ndarray  # 1 for the candidates that the attacker has, and 0 for others
    odds: np.ndarray  # prior log-odds
    usual: float
    blur: float  # the variance of the missing members that a candidate stands in for


class Solution(NamedTuple):
    odds: np.ndarray
    cautious: np.ndarray  # after the first round, which trusts the equations little
    precision: np.ndarray  # how much the equations then say about each candidate


def solve(problem: Problem) -> Solution:
    equations, held, used = problem.equations, problem.held, problem.equations.is_used
    weights, pull = np.zeros(used.shape, np.float32), np.zeros(len(held), np.float32)
    # Membership alone cannot explain gaps with a mean square of more than about 1.
    unknown = _mean(problem.gaps**2 - 2 * problem.noise - 1, used / (problem.noise + 1) ** 2)
    unknown, odds, first = np.maximum(unknown, FIRST_NOISE), problem.odds, None
    entries = len(used) * equations.matrices[0].nnz
    rounds = 1 if problem.blur > BLURRED else np.clip(WORK // entries, FEWEST_ROUNDS, MOST_ROUNDS)
    for _ in range(rounds):
        chance, noise = _chance(odds), (problem.noise + unknown).astype(np.float32)
        variance = held * (chance * (1 - chance) + problem.blur)
        blocks = equations.overlaps(variance)
        blocks += np.eye(len(used)) * noise.T[:, :, None]
        precision = equations.precision(np.linalg.inv(blocks))
        own = NEW_SHARE * precision * (first is not None)
        own /= 1 + own * (variance + problem.blur + 1 / MOST_PRECISION)
        odds = (problem.odds + own * (chance - 0.5)).astype(np.float32)
        blocks += np.eye(len(used)) * DAMPING * variance.mean()
        _descend(problem, odds, noise, np.linalg.inv(blocks), weights, pull)
        odds += pull
        first = first or Solution(odds, odds, precision)
        # Errors show only where equations repeat each other, which about half of them do.
        seen = _mean(2 * (noise * weights) ** 2 - problem.noise, used / noise**2)
        unknown = np.maximum(seen, np.maximum(unknown / 10, LEAST_NOISE))
        if np.abs(_chance(odds) - chance) @ held < SETTLED * held.sum():
            break
    assert first is not None
    return first._replace(odds=odds)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each kind of sum."""
    return np.asarray(np.average(values, axis=1, weights=weights + 1e-30, keepdims=True))


def _chance(odds: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * odds))  # faster than expit


def _descend(
    problem: Problem,
    odds: np.ndarray,
    noise: np.ndarray,
    inverses: np.ndarray,
    weights: np.ndarray,
    pull: np.ndarray,
) -> None:
    """Improve the `weights` and their `pull` in place, by preconditioned conjugate gradients."""
    equations, blur = problem.equations, problem.blur
    held, gaps = problem.held.astype(np.float32), problem.gaps.astype(np.float32)
    inverses = np.ascontiguousarray(inverses.transpose(1, 2, 0), np.float32)
    transposed = [matrix.T for matrix in equations.matrices]
    direction, earlier, sizes = np.zeros_like(weights), np.zeros_like(weights), [np.inf]
    for _ in range(STEPS):
        now = odds + pull
        members = held * (_chance(now) + blur * pull - problem.usual)
        slope = gaps - equations.times(members) - noise * weights
        scaled = np.einsum("jkl,kl->jl", inverses, slope)
        sizes.append(float(np.vdot(scaled, slope)))
        if sizes[-1] <= max(1e-3 * sizes[1], 1e-7 * slope.size):
            break
        kept = max((sizes[-1] - float(np.vdot(scaled, earlier))) / sizes[-2], 0)
        direction, earlier = scaled + kept * direction, slope
        along = held * sum(one @ part for one, part in zip(transposed, direction, strict=True))
        stiffness = np.vdot(direction, noise * direction) + blur * (along @ along)
        length = _length(now, along, float(np.vdot(slope, direction)), float(stiffness))
        weights += length * direction
        pull += length * along


def _length(odds: np.ndarray, along: np.ndarray, slope: float, stiffness: float) -> float:
    """The best step along a line: Newton's method, kept between a too short and a too long one."""
    start = chance = _chance(odds)
    length, short, long, left = 0.0, 0.0, np.inf, slope
    for _ in range(20):
        if abs(left) <= 0.01 * abs(slope) or slope <= 0:
            break
        short, long = (length, long) if left > 0 else (short, length)
        length += left / (stiffness + float((chance * (1 - chance)) @ along**2) + 1e-30)
        length = length if short < length < long else (short + min(long, 4 * length)) / 2
        chance = _chance(odds + length * along)
        left = slope - stiffness * length - float((chance - start) @ along)
    return length
