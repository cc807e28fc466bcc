"""Among a model's outputs, the prediction is found by its form and its skill, in any order."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression

from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.models.further import Further
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.inferring import infer_task
from privaudit.audit.tasks.regression import Regression
from tests.support.samples import blobs

X, Y = blobs(400)
NAMES = np.array(["no", "yes"], dtype=object)
MODEL = LogisticRegression().fit(X.astype(float), Y)
Pair = namedtuple("Pair", "one other")


def read(model, labels=Y, inputs=X):
    native, task, _ = infer_task(adapt(model), inputs, labels, truth=labels)
    return task.bind(native, inputs)


def noise(x):
    return np.abs(np.sin(1000 * x[:, 0].astype(float)))


def outputs(x):
    p = MODEL.predict_proba(x)
    return {
        "a vector and a lone share": {"a": noise(x), "b": p},
        "two lone shares": {"a": noise(x), "b": p[:, 1]},
        "a name that misleads": {"score": noise(x), "b": p[:, 1]},
        "an embedding": {"embedding": x, "probabilities": p},
        "an embedding as wide as the classes": {"a": x[:, :2], "b": np.log(p)},
        "a column for each class": {"no": p[:, 0], "novelty": noise(x), "yes": p[:, 1]},
        "prefixed columns": {"p_no": p[:, 0], "novelty": noise(x), "p_yes": p[:, 1]},
        "a challenger": {"score": p[:, 1], "challenger_score": p[:, 1] ** 2},
        "a label, a flag, a band": {
            "prediction": NAMES[p.argmax(axis=1)],
            "flag": noise(x) > 0.5,
            "band": np.digitize(p[:, 1], [0.3, 0.6]),
            "risk": p[:, 1],
        },
        "a confidence": {"a": NAMES[p.argmax(axis=1)], "b": p.max(axis=1), "c": noise(x)},
        "the first class's score": {"risk": p[:, 0], "novelty": noise(x)},
    }


CONTAINERS = {
    "dict": lambda named: named,
    "frame": lambda named: pd.DataFrame({name: list(one) for name, one in named.items()}),
    "rows": lambda named: [
        dict(zip(named, row, strict=True))
        for row in zip(*(one.tolist() for one in named.values()), strict=True)
    ],
    "nested": lambda named: {"result": named, "version": "1.2"},
}


@pytest.mark.parametrize("kind", outputs(X))
def test_the_prediction_is_found_in_any_container_and_order(kind):
    for container in CONTAINERS.values():
        for order in (1, -1):

            def model(x, container=container, order=order):
                return container(dict(list(outputs(x)[kind].items())[::order]))

            target = read(model, NAMES[Y])
            assert np.exp(target(X)) == pytest.approx(MODEL.predict_proba(X), abs=1e-6)
            further = Further.of(target.native, X).by_record
            assert len(further) + len(target.native.prediction) == len(outputs(X)[kind])


@pytest.mark.parametrize("container", [tuple, list, Pair._make, np.column_stack])
@pytest.mark.parametrize("rows", [2, 400])
def test_outputs_without_names_are_told_apart(container, rows):
    target = read(lambda x: container([noise(x), MODEL.predict_proba(x)[:, 1]]))
    assert np.exp(target(X[:rows])) == pytest.approx(MODEL.predict_proba(X[:rows]))


def test_a_bare_array_s_further_column_is_not_taken_for_a_class():
    target = read(lambda x: np.column_stack([MODEL.predict_proba(x), 1e-6 * noise(x)]))
    assert np.exp(target(X)) == pytest.approx(MODEL.predict_proba(X))
    assert list(Further.of(target.native, X).by_record) == ["2"]


def test_a_value_for_the_whole_batch_is_an_output_too():
    target = read(lambda x: {"scores": MODEL.predict_proba(x), "mean": x.mean()})
    assert list(Further.of(target.native, X).by_batch) == ["mean"]


def test_a_label_is_read_where_nothing_else_predicts():
    target = read(lambda x: {"a": noise(x), "b": MODEL.predict(x)})
    assert target.labels_only
    assert (target(X).argmax(axis=1) == MODEL.predict(X)).all()


def test_a_regression_s_value_is_found():
    values = X @ np.arange(8.0)
    line = LinearRegression().fit(X, values)
    target = read(lambda x: {"a": noise(x), "b": line.predict(x), "embedding": x}, values)
    assert target.task == Regression()
    assert target(X) == pytest.approx(line.predict(X))


@pytest.mark.parametrize(
    "points", [lambda p: (300 + 550 * p).round().astype(int), lambda p: 100 * (1 - p)]
)
def test_points_on_a_scale_are_read_as_probabilities(points):
    target = read(lambda x: points(MODEL.predict_proba(x)[:, 1]))
    assert np.exp(target(X)) == pytest.approx(MODEL.predict_proba(X), abs=0.03)


@pytest.mark.parametrize("wrap", [lambda h, z: (h, z), lambda h, z: {"hidden": h, "out": z}])
def test_a_network_s_logits_are_found_behind_its_embedding(wrap):
    class Both(torch.nn.Linear):
        def forward(self, x):
            return wrap(x.relu(), super().forward(x))

    module = Both(8, 2)
    logits = torch.nn.Linear.forward(module, torch.tensor(X)).detach()
    target = Classification((0, 1)).bind(adapt(module), X)
    assert target(X) == pytest.approx(logits.log_softmax(1).numpy(), abs=1e-5)
    (embedding,) = Further.of(target.native, X).by_record.values()
    assert embedding == pytest.approx(X.clip(0))


@pytest.mark.parametrize("columns", [slice(None), 1])
@pytest.mark.parametrize("rounded", [lambda p: p * (1 + 2e-7), lambda p: p - 1e-7])
def test_probabilities_that_rounding_pushed_past_0_or_1_are_no_logits(columns, rounded):
    def shares(x):
        return (2 * MODEL.predict_proba(x) - 0.5).clip(0, 1)

    model = read(lambda x: rounded(shares(x))[:, columns])
    assert model.output == "probabilities"
    assert np.allclose(np.exp(model(X)), shares(X), atol=0.01)  # a zero is raised
