"""How well a classifier does on each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from privaudit.audit.schema.exhibits import Bars, Exhibit, Matrix, Series

CLASSES_DRAWN = 20
SCORE_NAMES = ("precision", "recall", "f1")


def by_class(
    classes: Sequence[Any], truth: np.ndarray, guess: np.ndarray, records: str
) -> tuple[dict[str, float], list[Exhibit]]:
    """Precision, recall, F1 and the confusion matrix. `records` says what they were measured on."""
    figures, every = dict[str, float](), np.arange(len(classes))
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

    names = [str(classes[place]) for place in drawn]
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
