"""Who is most at risk: by class, by sensitive group, and the most exposed tenth."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from privaudit.audit import wording
from privaudit.audit.checks.membership.evidence import Evidence, mean_where
from privaudit.audit.checks.membership.scoring import Outcome
from privaudit.audit.labels import Task
from privaudit.audit.records import Records
from privaudit.audit.result import Estimate, GroupResult
from privaudit.audit.stats.intervals import proportion

SMALLEST = 20  # people on each side; a smaller group could be singled out by its name
MOST_GROUPS = 20
EXPOSED, EMPTY = "Most exposed tenth", "(no value)"


def group_results(
    outcome: Outcome, evidence: Evidence, pool: Records, task: Task
) -> list[GroupResult]:
    truth, results = outcome.truth, []
    for by, names in _groupings(evidence, pool, task):
        for name, rows in _large_groups(names, outcome):
            scored = truth.take(rows).scored(outcome.scores[rows], outcome.scored.cross_fitted)
            intervals = {"auc": scored.auc(), "tpr_at_fpr_0.01": scored.tpr(0.01)}
            for metric, side in (("threshold_tpr", truth.member), ("threshold_fpr", ~truth.member)):
                intervals[metric] = proportion(
                    outcome.flagged[rows & side], truth.person[rows & side]
                )
            metrics = {metric: Estimate.of(found) for metric, found in intervals.items() if found}
            members = int(scored.member.sum())
            results.append(
                GroupResult(
                    by=by,
                    name=name,
                    members=members,
                    non_members=len(scored.member) - members,
                    metrics=metrics,
                )
            )
    return results


def most_exposed(evidence: Evidence) -> np.ndarray:
    """The records whose presence changes the references most. The target has no say in it."""
    chance = special.expit(evidence.references["confidence"][:, :, 0] / 2)
    gap = mean_where(chance, evidence.inside) - mean_where(chance, ~evidence.inside)
    chosen = np.zeros(len(gap), dtype=bool)
    chosen[np.argsort(-gap, kind="stable")[: len(gap) // 10]] = True
    return chosen


def group_warnings(results: list[GroupResult], limits: dict[str, float]) -> list[str]:
    """For a model that passes on average. Limits are for the whole set, so these only inform."""
    return [
        f"Risk is uneven: for {result.by} “{result.name}”, the figure "
        f"“{wording.metric_name(metric)}” is {wording.with_interval(metric, found)}, above what "
        "the policy allows for the whole set."
        for result in results
        for metric, found in result.metrics.items()
        if (found.low or 0) > limits.get(metric, 1)
    ]


def _groupings(evidence: Evidence, pool: Records, task: Task) -> Iterator[tuple[str, pd.Series]]:
    if evidence.reference_count >= 2:
        yield "exposure", pd.Series(np.where(most_exposed(evidence), EXPOSED, "The rest"))
    if not task.is_regression:
        yield "class", pd.Series(np.array([str(label) for label in task.classes])[evidence.classes])
    for column, values in pool.groups.items():
        series = pd.Series(values).infer_objects()
        if series.dtype.kind in "iuf" and series.nunique() > MOST_GROUPS:
            # Named by the inner cuts alone: the least and the greatest are someone's own values.
            cuts = np.unique([float(f"{cut:.3g}") for cut in series.quantile([0.25, 0.5, 0.75])])
            middle = [f"over {low:g}, up to {high:g}" for low, high in pairwise(cuts)]
            bands = [f"up to {cuts[0]:g}", *middle, f"over {cuts[-1]:g}"]
            series = pd.cut(series, [-np.inf, *cuts, np.inf], labels=bands)
        else:
            series = series.astype(str).where(series.notna()).astype("category")
        yield column, series.cat.add_categories(EMPTY).fillna(EMPTY)


def _large_groups(names: pd.Series, outcome: Outcome) -> Iterator[tuple[str, np.ndarray]]:
    truth, rest = outcome.truth, outcome.truth.known.copy()
    for name in names[truth.known].value_counts().index[:MOST_GROUPS].sort_values():
        rows = truth.known & (names == name).to_numpy()
        if min(truth.take(rows).people()) >= SMALLEST:
            rest &= ~rows
            yield name, rows
    if min(truth.take(rest).people()) >= SMALLEST:
        yield "(all others)", rest
