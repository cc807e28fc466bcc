"""What every flavor in the table must do. A new one needs an example here."""

import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pytest
import statsmodels.api as sm
import torch
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from privaudit.audit.checks.model_file.attack import from_files
from privaudit.audit.checks.model_file.check import check_model_file
from privaudit.audit.checks.model_file.share import Share
from privaudit.audit.data.graphs import Graph, Nodes
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import FLAVORS, adapt, flavor_of
from privaudit.audit.flavors.keras_backend import choose_backend
from privaudit.audit.flavors.reach import reach
from privaudit.audit.inference.context import Context
from privaudit.audit.readings.reading import Attacker
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.inferring import infer_task
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.registry.loading import load
from privaudit.pipelines.registry.saving import Package, save_model
from tests.audit.flavors import composites
from tests.support import tiny
from tests.support.samples import blobs

X, Y = blobs(200, 3)
NODES = Nodes(Graph.of(X, np.arange(200).reshape(-1, 2)), np.arange(200))


def linear_layer():
    layer, fitted = torch.nn.Linear(8, 3), LogisticRegression().fit(X, Y)
    layer.load_state_dict(
        {"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}
    )
    return layer


def graph_network():
    from torch_geometric.nn.models import GCN

    return GCN(8, 4, 2, 3)


def keras_model():
    choose_backend("torch")
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(X, Y, epochs=3, verbose=0)
    return model


def onnx_graph():
    from skl2onnx import to_onnx

    return to_onnx(LogisticRegression().fit(X, Y), X[:1])


EXAMPLES = {
    "function": lambda: (LogisticRegression().fit(X, Y).predict_proba, X),
    "sklearn": lambda: (LogisticRegression().fit(X, Y), X),
    "lightgbm": lambda: (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, Y).booster_, X),
    "xgboost": lambda: (xgboost.XGBClassifier(n_estimators=5).fit(X, Y).get_booster(), X),
    "catboost": lambda: (
        catboost.CatBoostClassifier(5, silent=True, allow_writing_files=False).fit(X, Y),
        X,
    ),
    "statsmodels": lambda: (sm.MNLogit(Y, sm.add_constant(X)).fit(disp=0), X),
    "pytorch": lambda: (linear_layer(), X),
    "geometric": lambda: (graph_network(), NODES),
    "keras": lambda: (keras_model(), X),
    "onnx": lambda: (onnx_graph(), X),
    "transformers": lambda: ((tiny.module(), tiny.tokenizer()), tiny.tickets(200)[["text"]]),
}


@pytest.fixture(scope="module", params=FLAVORS)
def example(request):
    model, inputs = EXAMPLES[request.param]()
    native, task, _ = infer_task(adapt(model, "cpu"), inputs, Y)
    return FLAVORS[request.param], task.bind(native, inputs), Records(inputs, Y)


def test_it_claims_its_own_models(example):
    flavor, model, _ = example
    assert flavor_of(model.native) is flavor


def test_its_recipe_trains_a_model_of_the_same_flavor(example):
    flavor, model, records = example
    if (recipe := flavor.recipe(model, records)) is None:
        assert flavor.name == "onnx" or model.task.has_base
        return
    trained = model.task.bind(recipe.fit(records, Run(0)), records.inputs)
    assert flavor_of(trained.native) is flavor
    assert model.task.figures(Y, trained(records.inputs))["accuracy"] > 0.4


def test_a_model_that_it_saves_answers_alike_when_loaded(example, tmp_path):
    flavor, model, records = example
    package = Package(model, records.inputs)
    if flavor.name == "python_function":
        with pytest.raises(InputError, match="predict method"):
            save_model(package, tmp_path / "model")
        return
    save_model(package, tmp_path / "model")
    loaded = model.task.bind(load(tmp_path / "model", "cpu").native, records.inputs)
    assert np.allclose(loaded(records.inputs), model(records.inputs), atol=1e-4)


def files_finding(target, members, others):
    settings = Settings(checks=["model_file"], workers=1)
    return check_model_file(Context(target, members, others, settings=settings)).finding


def test_its_files_are_read_or_cannot_pass_and_never_with_half_of_the_members(example):
    _, model, records = example
    half = np.arange(len(records)) < 100
    finding = files_finding(model, records.take(half), records.take(~half))
    assert finding.status == "inconclusive"
    assert {*finding.causes} & ({"records", "unexamined"} if finding.metrics else {"unexamined"})
    if finding.metrics:  # the model saw both halves alike
        assert 0.35 < finding.metrics["auc"].value < 0.65


@pytest.mark.parametrize("name", composites.COMPOSITES)
def test_the_files_of_a_composite_say_nothing_of_unseen_records_or_of_missing_members(name):
    (target, kind), size = composites.fitted(name), composites.SIZE
    first = np.arange(2 * size) < size
    unseen = reach(target, composites.records(kind, size, 3 * size)).readings
    scores = from_files(unseen, Attacker(np.arange(2 * size), 0.5))[:, 0]
    assert 0.42 < roc_auc_score(first, scores) < 0.58

    some = composites.records(kind, 0, 2 * size)
    most = np.arange(2 * size) < 0.95 * size
    context = Context(target, some.take(most), some.take(~first))
    for member in (most, ~first):
        assert any(Share.of(context, reach(target, some), member, 1.0).doubts())


def test_no_table_imports_a_large_library():
    code = (
        "import sys; from privaudit.audit.flavors.flavor import FLAVORS;"
        "from privaudit.audit.schema.tables import CHECKS, TASKS;"
        "[[*table.values()] for table in (FLAVORS, CHECKS, TASKS)];"
        "sys.exit(bool({'torch', 'transformers', 'xgboost', 'lightgbm', 'catboost',"
        " 'statsmodels', 'keras', 'onnx'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
