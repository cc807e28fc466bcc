"""A linear model of a text's words, as a surrogate."""

from dataclasses import dataclass

import pandas as pd
import sklearn
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.cloning import weight_arguments
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run


@dataclass(frozen=True)
class WordsRecipe(Recipe):
    freedom: float  # the inverse of the penalty on its weights
    task: Task
    is_guess = True

    @property
    def description(self) -> str:
        return f"linear models of the words, C={self.freedom}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(sklearn.__version__, self.description)

    def fit(self, records: Records, run: Run) -> Native:
        ((name, texts),) = pd.DataFrame(records.features).items()
        last = LogisticRegression(C=self.freedom, max_iter=1000)
        model = make_pipeline(
            TfidfVectorizer(), last if self.task.classes else Ridge(1 / self.freedom)
        )
        model.fit(texts.fillna(""), records.labels, **weight_arguments(model, records.weights))
        return adapt(model).taking(lambda inputs: inputs[[name]])
