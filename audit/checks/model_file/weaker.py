"""What is left for an attacker who holds fewer of the records, or files without statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.checks.model_file.attack import from_files, together
from privaudit.audit.inference.assessment import FEWEST_PEOPLE
from privaudit.audit.inference.attack import Columns, take
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.figures import curve_figures
from privaudit.audit.inference.judgement import ONLY_LOOK
from privaudit.audit.inference.scoring import Truth, cross_fitted
from privaudit.audit.readings.reading import Attacker, Reading
from privaudit.audit.schema.result import Estimate
from privaudit.audit.stats.folds import FOLDS

SHARES = (0.9, 0.5)
MOST_TO_FIT = 4_000  # for each side. These figures decide nothing
ENOUGH_FOR_HALVES = 1_500  # people a side, of whom half teach the learner as well as more would


@dataclass(frozen=True)
class Weaker:
    share: float  # of the candidates
    stripped: bool
    figures: dict[str, Estimate]


def weaker_attackers(
    context: Context,
    pool: Pool,
    truth: Truth,
    readings: Sequence[Reading],
    attacker: Attacker,
    answers: Columns,
) -> list[Weaker]:
    seed, records, workers = context.settings.seed, pool.records, context.workers()
    unscored = np.random.default_rng(seed).random(len(attacker.rows) - len(records))
    draws, found = np.append(records.draw("held", seed), unscored), []
    strips = any(reading.statistics for reading in readings)
    for share, stripped in [*((share, False) for share in SHARES), *[(1.0, True)] * strips]:
        rows = np.flatnonzero(draws < share)
        scored = rows[rows < len(records)]
        if min((known := truth.take(scored)).people()) < FEWEST_PEOPLE:
            continue
        other = replace(attacker, rows=rows, held=attacker.held * share, stripped=stripped)
        columns = together(take(answers, scored), from_files(readings, other)[: len(scored)])
        folds = 2 if min(known.people()) >= ENOUGH_FOR_HALVES else FOLDS
        scores = workers.aside(partial(cross_fitted, columns, known, MOST_TO_FIT, seed, folds))
        found.append((share, stripped, known, scores))
    return [  # a helper works from the first, and this process from the last
        Weaker(share, stripped, curve_figures(known.scored(scores(), cross_fitted=True), ONLY_LOOK))
        for share, stripped, known, scores in reversed(found)
    ][::-1]
