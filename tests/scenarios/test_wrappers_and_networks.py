"""Wrappers, Keras, ONNX and networks, logged with plain MLflow: leaky ones and safe ones."""

import joblib
import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

from privaudit import audit_model
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.flavors.keras_backend import choose_backend
from privaudit.audit.kinds.surrogates import surrogates, told_by
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support import samples
from tests.support.samples import FEATURES, blobs, people, pipeline
from tests.support.sandbox import FILES, QUICK

MEMBERS, OTHERS = people(2500), people(2500, seed=1)
INSIDE, OUTSIDE = blobs(2500), blobs(2500, seed=1)
FEW, FEW_OTHERS = blobs(300, width=60), blobs(300, seed=1, width=60)
for _, labels in (FEW, FEW_OTHERS):  # nothing to learn, but by heart
    np.random.default_rng(0).shuffle(labels)
ARRAYS, FEW_ARRAYS = (
    f"--members {name}0.npz --non-members {name}1.npz {QUICK}" for name in ("many", "few")
)
FROM_CODE = """
import joblib, mlflow, numpy as np

class Card(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.models = {"main": joblib.load(context.artifacts["model"])}

    def predict(self, context, model_input, params=None):
        return np.round(850 - 550 * self.models["main"].predict_proba(model_input)[:, 1])

mlflow.models.set_model(Card())
"""


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    for name, sides in (("many", (INSIDE, OUTSIDE)), ("few", (FEW, FEW_OTHERS))):
        for number, (x, y) in enumerate(sides):
            np.savez(f"{name}{number}.npz", x=x, y=y)


def outcome(ran):
    assert ran.code in (0, 1, 3), ran.text
    return ran.finding["status"], ran.finding["facts"]["references_were"]


def membership(model, inside, outside):
    options = {"checks": ["membership"], **samples.QUICK}
    return audit_model(model, inside, outside, **options).result.findings[0]


@pytest.mark.parametrize(
    ("estimator", "status"),
    [(LogisticRegression(), "pass"), (RandomForestClassifier(20, random_state=0), "fail")],
)
def test_a_score_card_from_code_gets_copies_of_itself(workspace, estimator, status):
    joblib.dump(pipeline(estimator, MEMBERS), "inner.joblib")
    workspace.write("card.py", FROM_CODE)
    uri = workspace.register(
        "pyfunc",
        "card",
        python_model="card.py",
        artifacts={"model": "inner.joblib"},
        signature=mlflow.models.infer_signature(MEMBERS[FEATURES]),
    )
    found, references = outcome(workspace.audit(f"{uri} {FILES} {QUICK}"))
    assert (found, references.startswith("copies of the wrapper")) == (status, True)
    if status == "fail":
        assert workspace.audit(f"{uri} {FILES} {QUICK}").result["cost"]["references_trained"] == 0


def test_a_side_table_that_is_read_from_a_file_hides_no_leak(tmp_path):
    (x, y), file = blobs(500), tmp_path / "known.pickle"
    noise = np.random.default_rng(0).normal(size=len(y))
    pd.Series(2 * y - 1 + noise, x[:, 0]).groupby(level=0).mean().to_pickle(file)

    def enriched(x):
        return np.column_stack([x, pd.read_pickle(file).reindex(x[:, 0]).fillna(0)])

    model = LogisticRegression().fit(enriched(x), y)
    found = membership(lambda x: model.predict_proba(enriched(x)), (x, y), blobs(500, seed=1))
    assert (found.status, found.facts["references_from"]) == ("fail", "surrogate")


def test_surrogates_are_tuned_until_one_is_near(tmp_path):
    inside, outside = blobs(500), blobs(500, seed=1)
    joblib.dump(LogisticRegression(C=0.002).fit(*inside), file := tmp_path / "model")
    found = membership(lambda x: joblib.load(file).predict_proba(x), inside, outside)
    assert "C=0.00" in found.facts["references_were"]


@pytest.mark.parametrize(
    ("estimator", "status", "family"),
    [
        (LogisticRegression(), "pass", "linear model"),
        (RandomForestClassifier(12, random_state=0), "fail", "n_estimators=12"),
    ],
)
def test_an_onnx_graph_tells_its_surrogates(workspace, estimator, status, family):
    from skl2onnx import to_onnx

    uri = workspace.register("onnx", "graph", to_onnx(estimator.fit(*INSIDE), INSIDE[0][:1]))
    found, references = outcome(workspace.audit(f"{uri} {ARRAYS}"))
    assert (found, family in references) == (status, True), references


def test_keras_models_get_their_own_layers(workspace):
    choose_backend("torch")
    import keras

    keras.utils.set_random_seed(0)
    for (x, y), hidden, epochs, files, status in (
        (INSIDE, 4, 8, ARRAYS, "pass"),
        (FEW, 128, 20, FEW_ARRAYS, "fail"),
    ):
        layers = [keras.layers.Dense(hidden, "relu"), keras.layers.Dense(2, "softmax")]
        model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
        model.compile(keras.optimizers.Adam(0.01), "categorical_crossentropy")
        model.fit(x, np.eye(2)[y], epochs=epochs, batch_size=256, verbose=0)
        found, references = outcome(
            workspace.audit(f"{workspace.register('keras', 'k', model)} {files}")
        )
        assert (found, references.startswith("Keras")) == (status, True)


def test_a_keras_reference_keeps_only_the_frozen_layers():
    choose_backend("torch")
    import keras

    (x, y), task = blobs(200), Classification((0, 1))
    layers = [keras.layers.Dense(8, trainable=False), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=1, verbose=0)
    target, records = task.bind(adapt(model), x), Records(x, y)
    recipe = flavor_of(target.native).recipe(target, records)
    for one, kept in ((recipe, True), (recipe.thawed(), False)):
        new = one.fit(records, Run(0)).model.get_weights()
        same = list(map(np.array_equal, model.get_weights(), new))
        assert same == [kept, kept, False, False]


def test_an_onnx_network_tells_its_layers():
    from skl2onnx import to_onnx

    x, y = blobs(200)
    graph = to_onnx(MLPClassifier((7, 5), max_iter=3).fit(x, y), x[:1])
    told = told_by(adapt(graph), 200, Records(x, y), Classification((0, 1)))
    assert {parameters["hidden_layer_sizes"] for _, parameters in told} == {(7, 5)}


def test_a_text_s_surrogate_reads_its_words_and_not_its_id():
    table = pd.DataFrame({"id": range(40), "text": ["a good day out", "a bad day in"] * 20})
    records = Records(table, np.arange(40) % 2, identifiers=("id",))
    recipe = surrogates(records, task := Classification((0, 1)))[0]
    asked = pd.DataFrame({"id": [0, 1], "text": ["so bad", "so good"]})
    assert task.bind(recipe.fit(records, Run(0)), asked)(asked).argmax(axis=1).tolist() == [1, 0]


def trained(module, inputs, labels, steps=150):
    weights = [one for one in module.parameters() if one.requires_grad]
    optimizer = torch.optim.Adam(weights, 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = module(*map(torch.tensor, inputs))
        nn.functional.cross_entropy(scores, torch.tensor(labels)).backward()
        optimizer.step()
    return module.eval()


def split(x):
    return {"amounts": x[:, 1:], "codes": (x[:, :1] > 0).astype(np.int64)}


@pytest.mark.parametrize(
    ("sides", "hidden", "saved_as", "suffix", "status"),
    [
        ((INSIDE, OUTSIDE), 2, "pickle", "npz", "pass"),
        ((FEW, FEW_OTHERS), 64, "pt2", "parquet", "fail"),
    ],
)
def test_a_network_of_two_inputs(workspace, sides, hidden, saved_as, suffix, status):
    (x, y), _ = sides

    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes, self.amounts = nn.Embedding(2, hidden), nn.Linear(x.shape[1] - 1, hidden)
            self.last = nn.Linear(hidden, 2)

        def forward(self, codes, amounts):
            return self.last((self.codes(codes[:, 0]) + self.amounts(amounts)).tanh())

    torch.manual_seed(0)
    given = split(x)["codes"], split(x)["amounts"]
    example = {
        "input_example": tuple(np.zeros_like(one[:2]) for one in given),
        "signature": mlflow.models.infer_signature({"codes": given[0], "amounts": given[1]}),
    }
    uri = workspace.register(
        "pytorch",
        "two",
        trained(Two(), given, y),
        serialization_format=saved_as,
        **(example if saved_as == "pt2" else {}),
    )
    for number, (inputs, labels) in enumerate(sides):
        np.savez(f"two{number}.npz", y=labels, **split(inputs))
        cells = {name: list(array) for name, array in split(inputs).items()}
        pd.DataFrame({**cells, "y": labels}).to_parquet(f"two{number}.parquet")
    ran = workspace.audit(
        f"{uri} --members two0.{suffix} --non-members two1.{suffix} --label y {QUICK}"
    )
    found, references = outcome(ran)
    assert (found, "own architecture" in references) == (status, True)
    refused = workspace.audit(f"{uri} {ARRAYS}")
    assert (refused.code, "codes, amounts" in " ".join(refused.text.split())) == (2, True)


def with_backbone(width, hidden):
    torch.manual_seed(0)
    return nn.Sequential(nn.Sequential(nn.Linear(width, hidden), nn.ReLU()), nn.Linear(hidden, 2))


@pytest.mark.parametrize("exported", [False, True])
def test_only_the_head_behind_a_frozen_backbone_is_trained_anew(exported):
    (x, y), task = INSIDE, Classification((0, 1))
    module = with_backbone(8, 16)
    module[0].requires_grad_(False)
    trained(module, [x], y)
    form = torch.export.export(module, (torch.tensor(x[:2]),)).module() if exported else module
    target = task.bind(adapt(form), x)
    recipe = flavor_of(target.native).recipe(target, Records(x, y))
    reference = recipe.fit(Records(*OUTSIDE), Run(0))
    same = [
        torch.equal(*two)
        for two in zip(module.parameters(), reference.model.parameters(), strict=True)
    ]
    assert (recipe.has_head, same) == (True, [True, True, False, False])
    assert (task.bind(reference, x)(x).argmax(axis=1) == target(x).argmax(axis=1)).mean() > 0.85


def test_a_backbone_that_was_frozen_after_it_saw_the_members_hides_no_leak():
    module = trained(with_backbone(60, 64), [FEW[0]], FEW[1])
    module[0].requires_grad_(False)
    found = membership(module, FEW, FEW_OTHERS)
    assert (found.status, "frozen" in found.facts["references_were"]) == ("fail", False)


def test_a_network_s_references_heed_sample_weights():
    (x, y), task = INSIDE, Classification((0, 1))
    target = task.bind(adapt(trained(nn.Linear(8, 2), [x], y)), x)
    records = Records(x, y, weights=np.where(y == 1, 20.0, 1.0))
    reference = flavor_of(target.native).recipe(target, records).fit(records, Run(0))
    assert task.bind(reference, x)(x).argmax(axis=1).mean() > 0.8
