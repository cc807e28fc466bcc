"""Customers with names and numbers of their own, a model that keeps none, and the check alone."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from privaudit.audit.checks.stored.check import check_stored_records
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.predictor import Predictor
from privaudit.pipelines.registry.bundled import bundled_data

NUMBERS = ["age", "income", "hours", "children", "debt"]
FEATURES = [*NUMBERS, "city"]
PERSONAL = ["name", "email", "customer", "joined"]
COUNT = 400


def customers(count, seed=0):
    rng = np.random.default_rng(seed)
    syllables = ["ba", "kö", "mi", "ra", "te", "lu", "so", "ne", "vi", "da", "pe", "gu", "ha"]
    first, last = (["".join(rng.choice(syllables, n)) for _ in range(count)] for n in (2, 5))
    table = pd.DataFrame(
        {
            "id": [f"c{number:06}" for number in rng.permutation(count)],
            "name": [f"{a.title()} {b.title()}" for a, b in zip(first, last, strict=True)],
            "email": [f"{a}.{b}@mail.com" for a, b in zip(first, last, strict=True)],
            "customer": 40_000_000 + rng.choice(10**6, count, replace=False),
            "joined": pd.Timestamp("2015-01-01")
            + pd.to_timedelta(rng.integers(0, 3000, count), "D"),
            "age": rng.integers(18, 80, count),
            "income": rng.integers(100_000, 900_000, count),
            "hours": rng.integers(10, 60, count),
            "children": rng.integers(0, 4, count),
            "debt": np.where(rng.random(count) < 0.8, 0, rng.integers(1, 50, count) * 100),
            "city": rng.choice(["Köln", "New York", "Lyon", "San Jose", "Utrecht"], count),
        }
    )
    return table.assign(outcome=((table.age - 50) / 15 + rng.logistic(size=count) > 0) * 1)


EVERYONE = customers(2 * COUNT)
MEMBERS, OTHERS = EVERYONE[:COUNT], EVERYONE[COUNT:].reset_index(drop=True)


def fitted(*more, last=None, table=MEMBERS):
    """`more` are pairs of an encoder and its columns."""
    steps = (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["city"]), *more
    extra = [name for _, names in more for name in np.atleast_1d(names).tolist()]
    model = make_pipeline(
        make_column_transformer(*steps), LogisticRegression() if last is None else last
    )
    return model.fit(table[list(dict.fromkeys([*FEATURES, *extra]))], table.outcome)


def records(table, features=FEATURES, ids="id"):
    return Records(
        table[features].reset_index(drop=True),
        table.outcome.to_numpy(),
        table[ids].astype(str).to_numpy(dtype=object),
        unused={name: table[name].to_numpy() for name in PERSONAL if name not in features},
    )


def finding(model=None, folder=None, sets=(MEMBERS, OTHERS), **options):
    """The check never asks the model, so that any object can stand for one."""
    members, others = (s if isinstance(s, Records) else records(s, **options) for s in sets)
    target = Predictor(Native(model, len), Classification.of(members.labels), "labels")
    return check_stored_records(Context(target, members, others, bundled=bundled_data(folder)))


def outcome(*given, **options):
    found = finding(*given, **options)
    return found.status, found.metrics["stored_records"].value
