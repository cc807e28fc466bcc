"""How well a model does its own job."""

import numpy as np
from sklearn import metrics

from privaudit.audit.data.labels import Task
from privaudit.audit.data.texts import UNSCORED
from privaudit.audit.schema.exhibits import Bars, Exhibit, Matrix, Series

CLASSES_DRAWN = 20
SCORE_NAMES = ("precision", "recall", "f1")


def loss_and_accuracy(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
    truth = task.targets(labels)
    if task.is_language:
        loss = float(outputs[(outputs != UNSCORED) | (outputs == UNSCORED).all()].mean())
        return {"loss": loss, "perplexity": float(np.exp(loss))}
    if task.is_regression:
        return {"loss": float(np.mean((outputs - truth) ** 2))}
    loss = -outputs[np.arange(len(truth)), truth].mean()
    return {"loss": float(loss), "accuracy": float((outputs.argmax(axis=1) == truth).mean())}


def evaluate(
    task: Task, labels: np.ndarray, outputs: np.ndarray, records: str
) -> tuple[dict[str, float], list[Exhibit]]:
    """Figures and pictures of a predictor's outputs. `records` says what they were measured on."""
    figures, truth = loss_and_accuracy(task, labels, outputs), task.targets(labels)
    if task.is_language:
        return figures, []
    if task.is_regression:
        figures["mean_absolute_error"] = float(metrics.mean_absolute_error(truth, outputs))
        if len(truth) > 1:
            figures["r2"] = float(metrics.r2_score(truth, outputs))
        return figures, []

    guess, every = outputs.argmax(axis=1), np.arange(len(task.classes))
    *scores, support = metrics.precision_recall_fscore_support(
        truth, guess, labels=every, zero_division=0
    )
    series, drawn = [], np.sort(np.argsort(-support, kind="stable")[:CLASSES_DRAWN])
    for name, values in zip(SCORE_NAMES, scores, strict=True):
        figures[f"{name}_macro"] = float(values[support > 0].mean())
        figures[f"{name}_weighted"] = float(np.average(values, weights=support))
        figures |= {f"{name}_class_{place}": float(values[place]) for place in every}
        bars = [*values[drawn].tolist(), figures[f"{name}_macro"]]
        series.append(Series(name=name.capitalize(), values=bars))

    names = [str(task.classes[place]) for place in drawn]
    cut = f" The {len(drawn)} largest classes are shown." if len(drawn) < len(every) else ""
    confusion = np.zeros((len(every), len(every)))
    np.add.at(confusion, (truth, guess), 1)
    return figures, [
        Bars(
            title="Precision, recall and F1 by class",
            caption=f"On {records}. Precision is how often an answer of that class is right, "
            f"recall how much of the class is found, and F1 joins the two.{cut}",
            x_label="Share",
            categories=[*names, "Average"],
            series=series,
        ),
        Matrix(
            title="Confusion matrix",
            caption=f"Counts of {records}. The diagonal holds the right answers.{cut}",
            row_label="True class",
            column_label="Model's answer",
            rows=names,
            columns=names,
            values=confusion[np.ix_(drawn, drawn)].tolist(),
        ),
    ]
