"""Does the allowance for the size of the halves hold the truth, on real models?

    python -m benchmarks.halves --data FOLDER

The recipe's figures from some Adult members alone, beside those of models of the full size: the
same attack on halves of twice as many records.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.checks.membership.from_recipe.measurement import Measurement
from privaudit.audit.checks.membership.from_recipe.models import Models
from privaudit.audit.checks.membership.from_recipe.reproduction import reproduces
from privaudit.audit.checks.membership.from_recipe.trial import (
    CHEAP_REPEATS,
    FIRST_LOOK,
    QUICK_REFERENCES,
)
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import stand_in
from privaudit.audit.kinds.user import UserRecipe
from privaudit.audit.schema.settings import Settings
from privaudit.audit.schema.wording import figure, with_interval
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run

TASK, METRICS = Classification((0, 1)), ("auc", "tpr_at_fpr_0.01")
BOOSTER = partial(LGBMClassifier, n_estimators=40, verbose=-1, n_jobs=1)
NETWORK = partial(MLPClassifier, (16,), batch_size=100, learning_rate_init=0.005, tol=0)
RECIPES = {  # from the number of records to an estimator
    "Logistic regression": lambda size: LogisticRegression(C=0.3, max_iter=500),
    "Tree of depth 4": lambda size: DecisionTreeClassifier(max_depth=4),
    "Forest, 15 rows a leaf": lambda size: RandomForestClassifier(15, min_samples_leaf=15),
    "Boosting, 150 rows a leaf": lambda size: BOOSTER(min_child_samples=150),
    "Boosting, 4 leaves": lambda size: BOOSTER(num_leaves=4),
    "Boosting, early stopping": lambda size: HistGradientBoostingClassifier(
        learning_rate=0.4, max_leaf_nodes=5, early_stopping=True, n_iter_no_change=2
    ),
    "Network, 8 epochs": lambda size: NETWORK(max_iter=8),
    "Network, 100 steps": lambda size: NETWORK(max_iter=max(round(10_000 / size), 1)),
}


def fit(name: str, features: np.ndarray, labels: np.ndarray, seed: int) -> object:
    return RECIPES[name](len(labels)).set_params(random_state=seed).fit(features, labels)


def models_of(name: str, members: Records, trained_on: Records) -> Models:
    recipe = UserRecipe(partial(fit, name), TASK, (name.encode(),))
    version = stand_in(recipe, trained_on, Run(0), members.inputs)
    context = Context(version, members, members.take(np.arange(0)), settings=Settings(workers=1))
    return Models(context, recipe)


def row(name: str, records: Records) -> str:
    members, others = map(records.take, np.split(np.arange(len(records)), 2))
    ours = Measurement(models_of(name, members, members), QUICK_REFERENCES, FIRST_LOOK)
    true = Measurement(models_of(name, records, members), QUICK_REFERENCES, FIRST_LOOK).of_halves
    cells = [name, f"{len(members):,}"]
    for metric in METRICS:
        cells.append(figure(metric, ours.of_halves[metric].value))
        cells += [with_interval(metric, ours.figures[metric]), figure(metric, true[metric].value)]
    for models in (ours.models, models_of(name, members, others)):
        cells.append("yes" if reproduces(models, CHEAP_REPEATS) else "no")
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=[700, 3000])
    options = parser.parse_args()
    adult = pd.read_csv(options.data / "adult/adult.csv")[::-1]
    features = pd.get_dummies(adult.drop(columns=["id", "income", "native-country", "education"]))
    numbers = adult.drop(columns="id").select_dtypes("number")
    features[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    records = Records(features.to_numpy(np.float32), (adult.income == ">50K").to_numpy(int))
    print(
        "| Recipe | Members | AUC of halves | Allowed for | True | TPR of halves | Allowed for "
        "| True | Reproduced | Also from other members |\n" + "|---" * 10 + "|"
    )
    for size in options.sizes:
        for name in RECIPES:
            print(row(name, records.take(np.arange(2 * size))), flush=True)


if __name__ == "__main__":
    main()
