"""A shadow model on data that has nothing to do with the target's."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.classification import Classification, top_three
from privaudit.audit.training.recipe import Run

MOST_RECORDS = 10_000


def foreign_shadow(data: Records | None, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The top three probabilities of a shadow trained on half of `data`, and that half."""
    data = python_manual() if data is None else data
    data = data.sample(MOST_RECORDS, settings.seed)
    member, task = data.draw("shadow", settings.seed) < 0.5, Classification.of(data.labels)
    features = data.features
    if (
        isinstance(features, pd.DataFrame)
        and features.shape[1] == 1
        and features.dtypes.iloc[0].kind == "O"
    ):
        texts = features.iloc[:, 0].fillna("")
        # Hardly regularised: a shadow teaches nothing unless it overfits.
        model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=1e4, max_iter=300))
        model.fit(texts[member], task.positions(data.labels[member]))
        log_p = model.predict_log_proba(texts)
    else:
        recipe = recipe_for("lenet" if images.axes(features) else "mlp", {"epochs": 50}, task)
        native = recipe.fit(data.take(member), Run(settings.seed, device=settings.device))
        log_p = task.bind(native, data.inputs)(data.inputs)
    return top_three(log_p), member


def python_manual() -> Records:
    """Text that every Python has: paragraphs of its language reference, labelled by topic."""
    from pydoc_data.topics import topics

    longest = sorted(topics, key=lambda topic: -len(topics[topic]))[:10]
    topic_of = {
        part: topic for topic in longest for part in topics[topic].split("\n\n") if len(part) > 40
    }
    labels = np.array(list(topic_of.values()), dtype=object)
    return Records(pd.DataFrame({"text": list(topic_of)}), labels)
