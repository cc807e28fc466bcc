"""How metrics and figures are put into words, in every view of a result."""

import shlex

from privaudit.audit.result import Estimate, ModelInfo, Result

METRIC_NAMES = {
    "auc": "AUC",
    "tpr_at_fpr_0.01": "Found at 1% false alarms",
    "tpr_at_fpr_0.001": "Found at 0.1% false alarms",
    "threshold_tpr": "Found",
    "threshold_fpr": "False alarms",
    "threshold_precision": "Precision",
    "threshold_balanced_accuracy": "Balanced accuracy",
}


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())


def figure(metric: str, value: float) -> str:
    if "auc" in metric:
        return f"{value:.3f}"
    if "epsilon" in metric:
        return f"{value:.2f}"
    return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"


def interval(metric: str, estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{figure(metric, estimate.low)} to {figure(metric, estimate.high)}"


def with_interval(metric: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return "too few records"
    bounds = interval(metric, estimate)
    return figure(metric, estimate.value) + (f" ({bounds})" if bounds else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def model_name(model: ModelInfo) -> str:
    return model.name if model.version is None else f"{model.name}, version {model.version}"


def next_action(result: Result) -> str:
    if result.verdict != "pass":
        return result.worst_first[0].next_step
    if result.model.version is None:
        return "Keep this report with the model, and audit again whenever it is retrained."
    uri = shlex.quote(f"models:/{result.model.name}/{result.model.version}")
    return f"This version may be released: privaudit promote {uri} --alias production"
