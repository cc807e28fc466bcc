"""statsmodels' results: the training rows that they keep, or else their weights and covariances."""

from typing import Any

import numpy as np
from scipy import special

from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.readings.linear import beyond_rounding, nearness
from privaudit.audit.readings.matrices import as_matrix, indicators, weights_of
from privaudit.audit.readings.reading import Candidates, Reading, UnreadableError
from privaudit.audit.readings.stored_rows import Matches, StoredRows
from privaudit.audit.readings.summed import Summed
from privaudit.audit.readings.sums import Block

DISCRETE, SQUARES = "statsmodels.discrete.discrete_model", "statsmodels.regression.linear_model"
PENALISED = "statsmodels.base.elastic_net"
DATA = "its training rows (with remove_data=True)"


def read_results(native: Native, candidates: Candidates) -> Reading:
    model = native.model.model
    has_formula = getattr(model, "formula", None) is not None
    rows = getattr(model.data, "frame", None) if has_formula else model.exog
    # A repair leaves a formula a short table of just its levels.
    if has_formula and (rows is None or len(rows) < getattr(model, "df_resid", 0)):
        raise UnreadableError("a statsmodels formula without its table")
    if rows is None:
        return _read_weights(native.model, candidates)
    try:  # a formula cannot be loaded without its table, so nothing can be stripped of it
        rest = None if has_formula else _read_weights(native.model, candidates)
    except UnreadableError:
        rest = None
    if has_formula:
        rows = rows[list(native.columns or ())].dropna()
    # Its answer stands for a row, whatever a formula makes of the columns.
    stored, given = (as_matrix(native.call(one)) for one in (rows, candidates.inputs))
    labels = None if model.endog is None else np.asarray(model.endog)
    if (
        labels is not None
        and labels.shape == (len(stored),)
        and np.isin(labels, candidates.targets).mean() > 0.5
    ):
        stored, given = (
            np.column_stack([stored, labels]),
            np.column_stack([given, candidates.targets]),
        )
    statistics = (DATA, *rest.statistics) if rest else ()
    matches = Matches.of_rows(stored, given)
    return StoredRows(
        "the training rows in a statsmodels result", matches, len(stored), rest, statistics
    )


def _read_weights(result: Any, candidates: Candidates) -> Summed:
    model, design, weights = result.model, as_matrix(candidates.inputs), weights_of(candidates)
    used = (getattr(result, "mle_settings", None) or {}).get("optimizer", "IRLS")
    if used.startswith("l1") or is_instance(result, PENALISED, "RegularizedResultsWrapper"):
        raise UnreadableError("a statsmodels model whose penalty was not saved")
    params = np.asarray(result.params, float).reshape(len(result.params), -1)
    if model.data.const_idx is not None and design.shape[1] == len(params) - 1:
        design = np.insert(design, model.data.const_idx, 1.0, axis=1)
    if design.shape[1] != len(params) or candidates.targets.ndim > 1:
        raise UnreadableError("the weights of such a statsmodels model")
    with np.errstate(all="ignore"):
        slopes, curvatures = _derivatives(model, design @ params, candidates.targets)
    blocks = [Block(slopes * weights[:, None], design, np.zeros(params.T.shape))]
    statistics, unread = tuple[str, ...](), tuple[str, ...]()
    if (covariance := getattr(result, "normalized_cov_params", None)) is not None:
        statistics = ("normalized_cov_params",)
        if curvatures is None:
            unread = ("the covariance of this statsmodels model's weights",)
        else:  # it is the inverse of a sum over the training records
            left, upper = design * (curvatures * weights)[:, None], np.tri(len(params), dtype=bool)
            blocks.append(
                Block(left, design, _inverse(np.asarray(covariance)), upper, is_statistic=True)
            )
    tolerance = 0.0 if used in ("IRLS", "newton") else None
    size = (
        getattr(result, "nobs", getattr(model, "nobs", None))
        if candidates.weights is None
        else None
    )
    further = [nearness(slopes)]
    description = "the weights of a statsmodels model"
    return Summed(description, blocks, weights, tolerance, size, None, further, statistics, unread)


def _derivatives(
    model: Any, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The slopes of each candidate's log-likelihood in its scores, and its curvature."""
    if is_instance(model, DISCRETE, "MNLogit"):  # the first class has a score of 0
        chances = special.softmax(np.insert(scores, 0, 0, axis=1), axis=1)
        return (indicators(targets, chances.shape[1]).toarray() - chances)[:, 1:], None
    score = scores[:, 0]
    if is_instance(model, SQUARES, "WLS"):
        slopes, curvatures = beyond_rounding(targets - score), np.ones(len(score))
    elif is_instance(model, DISCRETE, "Logit"):
        slopes, curvatures = (
            targets - special.expit(score),
            special.expit(score) * special.expit(-score),
        )
    elif is_instance(model, DISCRETE, "Probit"):
        sign = 2 * targets - 1
        slopes = sign * np.sqrt(2 / np.pi) / special.erfcx(-sign * score / np.sqrt(2))
        curvatures = slopes * (slopes + score)
    elif is_instance(model, DISCRETE, "Poisson"):
        slopes, curvatures = targets - np.exp(score), np.exp(score)
    elif is_instance(model, "statsmodels.genmod.generalized_linear_model", "GLM") and not hasattr(
        model, "groups"
    ):
        family = model.family
        means = family.fitted(score)
        curvatures = family.weights(means)
        slopes = (targets - means) * family.link.deriv(means) * curvatures
    else:
        raise UnreadableError("the weights of such a statsmodels model")
    return slopes[:, None], curvatures


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """Its inverse, or its pseudo-inverse if features repeat each other."""
    scale = np.outer(*[1 / np.sqrt(np.diag(covariance).clip(1e-300))] * 2)
    if not np.isfinite(covariance).all():
        raise UnreadableError("a statsmodels model whose covariances are not finite")
    if np.linalg.cond(covariance * scale) < 1e12:
        return np.asarray(np.linalg.inv(covariance * scale) * scale)
    return np.linalg.pinv(covariance, 1e-14, hermitian=True)
