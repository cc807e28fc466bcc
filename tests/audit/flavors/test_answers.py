"""However a model phrases its answers, the audit reads the same from them."""

import copy
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.nn.utils import prune

from privaudit import InputError, audit_model
from privaudit.audit.attacks.foreign_shadow import python_manual
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import FLAVORS, adapt, flavor_of
from privaudit.audit.inference.signals import Access, measure
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.inferring import infer_task
from privaudit.audit.training.recipe import Run
from tests.support.samples import FEATURES, QUICK, blobs, pair, people, records

X, Y = blobs(400)


def read(model, inputs=X, labels=Y, **options):
    native, task, _ = infer_task(adapt(model), inputs, labels, **options)
    return task.bind(native, inputs)


def with_batch_norm_and_dropout():
    torch.manual_seed(5)
    module = nn.Sequential(
        nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 2)
    )
    module(torch.tensor(X))
    return module


def exported(module, batch=2, inputs=X):
    shapes = [{0: torch.export.Dim.AUTO}] if batch > 1 else None
    return torch.export.export(
        module, (torch.tensor(inputs[:batch]),), dynamic_shapes=shapes
    ).module()


def test_one_logit_two_logits_and_probabilities_agree():
    one, two = nn.Linear(8, 1), nn.Linear(8, 2)
    with torch.no_grad():
        two.weight.copy_(torch.cat([-one.weight, one.weight]) / 2)
        two.bias.copy_(torch.cat([-one.bias, one.bias]) / 2)
    forms = [
        one,
        nn.Sequential(one, nn.Sigmoid()),
        nn.Sequential(two, nn.Softmax(1)),
        nn.Sequential(two, nn.LogSoftmax(1)),
    ]
    for form in forms:
        assert read(form, labels=Y.astype(float))(X) == pytest.approx(read(two)(X), abs=1e-5)


def test_labels_as_strings_columns_or_one_hot_give_one_result():
    inside, outside = blobs(200, 3), blobs(200, 3, seed=1)
    tree = DecisionTreeClassifier(random_state=0).fit(*inside)
    forms = [
        lambda y: y,
        lambda y: y.astype(str),
        lambda y: y[:, None].astype(float),
        lambda y: np.eye(3)[y],
    ]
    results = [
        audit_model(
            tree,
            (inside[0], form(inside[1])),
            (outside[0], form(outside[1])),
            attacks=["rmia_online"],
            skip_advisory=True,
            references=2,
            workers=1,
        ).result
        for form in forms
    ]
    assert results[0].findings[0].metrics["auc"].low > 0.6
    assert all(result.findings == results[0].findings for result in results)


@pytest.mark.parametrize(
    "phrase",
    [
        lambda p, label: pd.DataFrame({"dog": p[:, 1], "cat": p[:, 0]}),
        lambda p, label: [{"dog": dog, "cat": cat} for cat, dog in p],
        lambda p, label: pd.DataFrame({"label": label, "confidence": p.max(axis=1)}),
        lambda p, label: pd.DataFrame({"answer": label, "score": p[:, 1]}),
        lambda p, label: {"prediction": (label == "dog") * 1.0, "probability": p[:, 1]},
        lambda p, label: [
            {"label": one, "scores": list(row)} for one, row in zip(label, p, strict=True)
        ],
        lambda p, label: pd.Series(p[:, 1]),
    ],
)
def test_every_shape_of_answer_gives_the_same_probabilities(phrase):
    names = np.array(["cat", "dog"], dtype=object)[Y]
    model = LogisticRegression().fit(X.astype(float), names)
    target = read(lambda x: phrase(model.predict_proba(x), model.predict(x)), labels=names)
    assert target.task == Classification(("cat", "dog"))
    assert np.exp(target(X)) == pytest.approx(model.predict_proba(X))


def test_xgboost_s_own_mark_for_a_missing_value_is_kept():
    marked = np.where(X > 0.5, -999, X)
    model = xgboost.XGBClassifier(n_estimators=5, missing=-999).fit(marked, Y)
    assert np.exp(read(model, marked)(marked)) == pytest.approx(
        model.predict_proba(marked), abs=1e-6
    )


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=30, enable_categorical=True),
        lightgbm.LGBMClassifier(verbose=-1),
    ],
)
def test_a_booster_s_numbered_categories_may_arrive_as_numbers(model):
    table = pd.DataFrame(X[:, :3], columns=list("abc")).assign(kind=np.arange(400) % 5)
    model.fit(table[:200].astype({"kind": "category"}), Y[:200])
    found = audit_model(
        model, (table[:200], Y[:200]), (table[200:], Y[200:]), **QUICK
    ).result.findings[0]
    assert found.metrics["auc"].low > 0.6
    assert found.facts["references_resemble_target"]


def test_a_pipeline_on_one_column_of_text_is_audited():
    texts = python_manual()
    inside, outside = (
        (part.inputs, part.labels)
        for part in map(texts.take, (np.arange(0, 500, 2), np.arange(1, 500, 2)))
    )
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(
        inside[0].text, inside[1]
    )
    found = audit_model(model, inside, outside, **QUICK).result.findings[0]
    assert (found.status, found.facts["references_were"]) == ("fail", "clones of the estimator")


def test_probabilities_of_exactly_0_and_1_give_finite_signals():
    target = read(DecisionTreeClassifier().fit(X[:200], Y[:200]))
    assert all(
        np.isfinite(signal).all() for signal in measure(target, Records(X, Y), Access()).values()
    )


@pytest.mark.parametrize(
    "estimator", [DecisionTreeClassifier(), CalibratedClassifierCV(LogisticRegression(), cv=2)]
)
def test_a_class_missing_from_a_reference_keeps_the_columns_aligned(estimator):
    x, y = blobs(300, 3)
    x, y = x + 6 * y[:, None], np.array(["a", "c", "d"], dtype=object)[y]
    y[:2] = "b"
    recipe = FLAVORS["sklearn"].recipe(read(estimator.fit(x, y), x, y), Records(x, y))
    for start in (1, 2):  # with one row of class b, and with none
        reference = recipe.task.bind(recipe.fit(Records(x[start:], y[start:]), Run(0)), x)
        assert (reference(x[2:]).argmax(axis=1) == recipe.task.positions(y[2:])).mean() > 0.98


def test_scores_do_not_depend_on_the_batch_and_the_model_is_left_unchanged():
    module = with_batch_norm_and_dropout()
    before = copy.deepcopy(module.state_dict())
    target = read(module)
    assert target(X[:3]) == pytest.approx(target(X)[:3], abs=1e-5)
    assert target.repeats == 1
    flavor_of(target.native).recipe(target, Records(X, Y)).fit(Records(X, Y), Run(0))
    assert module.training
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())


def test_a_model_exported_in_training_mode_is_called_out():
    program = exported(with_batch_norm_and_dropout())
    result = audit_model(program, (X, Y), blobs(400, seed=1), attacks=["loss"]).result
    assert any("not deterministic" in warning for warning in result.warnings)


class OneAtATime(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(1, 8))


@pytest.mark.parametrize("batch", [1, 2])
def test_an_exported_program_answers_as_its_module_and_trains_anew(batch):
    module = with_batch_norm_and_dropout().eval()
    target = read(exported(module, batch))
    assert target(X) == pytest.approx(read(module)(X), abs=1e-5)
    recipe = flavor_of(target.native).recipe(target, Records(X, Y))
    original = [tensor.detach() for tensor in module.parameters() if tensor.ndim > 1]
    assert not any(torch.equal(new, old) for new in recipe.module.parameters() for old in original)
    reference = recipe.task.bind(replace(recipe, loss=0.4).fit(Records(X, Y), Run(0)), X)
    assert reference.repeats == 1
    assert (reference(X).argmax(axis=1) == Y).mean() > 0.65


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = (
            nn.Conv2d(3, 4, 1),
            nn.Conv2d(4, 4, 1),
            nn.Linear(16, 2),
        )

    def forward(self, x):
        x = nn.functional.max_pool2d(self.first(x).relu(), 2)
        shared = self.second(x).relu()
        x = nn.functional.max_pool2d(shared, 2) + shared.mean(dim=(2, 3), keepdim=True)
        return self.head(x.view(x.size(0), -1))


def test_speeding_up_convolutions_changes_no_answer():
    module, images = Convolutions(), blobs(400, width=192)[0].reshape(-1, 3, 8, 8)
    expected = module(torch.tensor(images)).log_softmax(1).detach().numpy()
    for form in (module, exported(module, inputs=images)):
        target = read(form, images)
        assert target(images) == pytest.approx(expected, abs=1e-5)
        reference = replace(
            flavor_of(target.native).recipe(target, Records(images, Y)), loss=9
        ).fit(Records(images, Y), Run(0))
        assert reference.call(images).shape == (400, 2)


def test_a_program_that_takes_one_record_at_a_time_is_still_read():
    module = OneAtATime(8, 2)
    expected = torch.nn.functional.linear(torch.tensor(X), module.weight, module.bias).log_softmax(
        1
    )
    assert read(exported(module, 1))(X) == pytest.approx(expected.detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_are_scored_in_double(dtype):
    module = with_batch_norm_and_dropout()
    target = read(copy.deepcopy(module).to(dtype))
    assert (target(X).dtype, target.repeats) == (np.float64, 1)
    assert target(X) == pytest.approx(read(module)(X), abs=0.03)


def test_a_model_without_probabilities_is_read_through_its_decision_function():
    target = read(model := SVC().fit(X, Y))
    assert not target.labels_only
    assert np.diff(target(X))[:, 0] == pytest.approx(model.decision_function(X))


def test_a_strict_encoder_does_not_stop_its_references():
    table = people(1000).assign(region=["rare", *["north", "south", "east"] * 333])
    encode = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(encode, DecisionTreeClassifier()).fit(*pair(table[:500]))
    found = audit_model(model, pair(table[:500]), pair(table[500:]), **QUICK).result.findings[0]
    assert (found.status, found.facts["references_were"]) == ("fail", "clones of the estimator")


def test_a_score_that_is_exactly_0_or_1_on_every_member_is_still_a_score():
    inside, outside = blobs(600), blobs(600, seed=1)
    model = ExtraTreesClassifier(10).fit(*inside)
    assert (
        audit_model(
            lambda x: model.predict_proba(x)[:, 1], inside, outside, attacks=["loss"]
        ).verdict
        == "fail"
    )


def test_a_pruned_network_is_read_and_trained_anew():
    module = prune.l1_unstructured(nn.Linear(8, 2), "weight", 0.2)
    target = read(module)
    assert target(X) == pytest.approx(
        module(torch.tensor(X)).log_softmax(1).detach().numpy(), abs=1e-5
    )
    reference = flavor_of(target.native).recipe(target, Records(X, Y)).fit(Records(X, Y), Run(0))
    assert not torch.equal(reference.model.weight_orig, module.weight_orig)


def test_a_search_is_cloned_as_its_best_estimator():
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2]}).fit(X, Y)
    assert FLAVORS["sklearn"].recipe(read(search), Records(X, Y)).template.max_depth == 2


@pytest.mark.parametrize("by_selector", [False, True])
def test_a_model_trained_on_categories_is_cloned_from_plain_text(by_selector):
    table = people(500)
    encode = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")), remainder="passthrough"
    )
    model = HistGradientBoostingClassifier(max_iter=10)
    model = make_pipeline(encode, model) if by_selector else model
    model.fit(table[FEATURES].astype({"region": "category"}), table.outcome)
    plain = records(table)
    target = read(model, plain.inputs, plain.labels)
    reference = target.task.bind(
        flavor_of(target.native).recipe(target, plain).fit(plain, Run(0)), plain.inputs
    )
    assert reference(plain.inputs) == pytest.approx(target(plain.inputs))


@pytest.mark.parametrize(
    ("model", "verdict"),
    [(RandomForestRegressor(15, max_features=3), "fail"), (LinearRegression(), "pass")],
)
def test_a_regression_is_audited_on_its_residuals(model, verdict):
    x = blobs(6000)[0]
    y = x[:, 0] * 3 + np.random.default_rng(1).normal(size=6000)
    inside, outside = (x[:3000], y[:3000]), (x[3000:], y[3000:])
    assert audit_model(model.fit(*inside), inside, outside, **QUICK).verdict == verdict


def test_labels_that_the_model_does_not_know_are_refused_unless_named():
    model, names = LogisticRegression().fit(X, Y), np.array(["no", "yes"])[Y]
    with pytest.raises(InputError, match="does not know the label"):
        audit_model(model, (X, names), (X, names))
    assert read(model, labels=names, classes=["no", "yes"]).task == Classification(("no", "yes"))
