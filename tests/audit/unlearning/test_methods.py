"""Each method does what its paper defines, on real networks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.models.layers import Watch, last_features
from privaudit.audit.models.network import Network
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.sharded import ShardedRecipe
from privaudit.audit.unlearning.method import UnlearnRequest
from privaudit.audit.unlearning.projection import Projection, Spread
from privaudit.audit.unlearning.table import METHODS, misfit, select_methods, share_out
from tests.support.samples import blobs, digits

TASK, GONE = Classification(tuple(range(10))), 3


@cache
def setting():
    images, labels = digits()
    records, test = Records(images[:2000], labels[:2000]), Records(images[2000:], labels[2000:])
    recipe = recipe_for("lenet", {"epochs": 12, "batch_size": 64}, TASK)
    original = TASK.bind(recipe.fit(records, Run(0)), images)
    forget, retain = (records.take((records.labels == GONE) == side) for side in (True, False))
    return UnlearnRequest(original, recipe, forget, retain, GONE), test


def applied(name, order, **parameters):
    return METHODS[name].apply(order, METHODS[name].parameters(**parameters))


def accuracies(native, test):
    right = TASK.bind(native, test.inputs)(test.inputs).argmax(axis=1) == test.labels
    return right[test.labels == GONE].mean(), right[test.labels != GONE].mean()


def weights(native):
    return {name: one.detach().clone() for name, one in native.network.module.named_parameters()}


@pytest.mark.parametrize(
    ("name", "parameters", "most"),
    [
        ("retrain", {}, 0),
        ("svd", {}, 0.04),
        ("svd", {"outputs": True}, 0.04),
        ("ssd", {"alpha": 20}, 0.2),
        ("salun", {}, 0.05),
        ("scrub", {"epochs": 4}, 0.1),
        ("unsir", {"learning_rate": 0.01}, 0.3),
        ("eu_k", {}, 0),
        ("cf_k", {"learning_rate": 0.01}, 0.3),
        ("neggrad", {"beta": 0.8}, 0.1),
        ("finetune", {"learning_rate": 0.01, "epochs": 4}, 0.3),
    ],
)
def test_a_method_forgets_the_class_keeps_the_others_and_spares_the_original(
    name, parameters, most
):
    order, test = setting()
    before, (known, usual) = weights(order.original.native), accuracies(order.original.native, test)
    forgotten, others = accuracies(applied(name, order, **parameters).native, test)
    assert known > 0.8
    assert forgotten <= most
    assert others > usual - (0.2 if name == "ssd" else 0.08)
    assert all(torch.equal(one, before[n]) for n, one in weights(order.original.native).items())


def changed(order, done):
    before = weights(order.original.native)
    return {name: (one != before[name]) for name, one in weights(done.native).items()}


@pytest.mark.parametrize("name", ["eu_k", "cf_k"])
def test_only_the_last_layers_are_trained(name):
    order, _ = setting()
    moved = changed(order, done := applied(name, order, k=2, epochs=1))
    assert [mask.any().item() for mask in moved.values()] == [False] * 6 + [True] * 4
    assert all(one.requires_grad for one in done.native.network.module.parameters())


def test_salun_leaves_all_but_the_salient_share_exactly_as_they_were():
    order, _ = setting()
    decaying = recipe_for("lenet", {"weight_decay": 0.1}, TASK)
    moved = changed(order, applied("salun", replace(order, recipe=decaying), share=0.1, epochs=1))
    assert torch.cat([m.flatten() for m in moved.values()]).float().mean() == pytest.approx(
        0.1, abs=0.005
    )


def test_svd_touches_no_bias_and_says_how_many_samples_it_used():
    order, _ = setting()
    done = applied("svd", order, alpha_retain=100, alpha_forget=3, spared=0, samples=50)
    moved = {name: bool(mask.any()) for name, mask in changed(order, done).items()}
    assert moved == {name: name.endswith("weight") for name in moved}
    assert (done.facts["samples_of_the_class"], done.facts["samples_of_other_classes"]) == (50, 50)
    assert done.facts["search_trials"] == 0


@given(st.integers(0, 1000), st.sampled_from([3, 40]), st.floats(1, 1000), st.floats(1, 100))
def test_the_projection_is_the_papers_formula(seed, count, alpha_retain, alpha_forget):
    rng = np.random.default_rng(seed)
    matrix, sets = rng.normal(size=(4, 6)), rng.normal(size=(2, count, 6)) + 1

    def projector(rows, alpha):
        directions, sizes, _ = np.linalg.svd(rows.T, full_matrices=False)
        share = sizes**2 / (sizes**2).sum()
        return directions @ np.diag(alpha * share / ((alpha - 1) * share + 1)) @ directions.T

    spreads = Spread(), Spread()
    for spread, rows in zip(spreads, sets, strict=True):
        for part in np.array_split(rows, 3):
            spread.add(torch.tensor(part)[None])
    ours = Projection(*spreads)(torch.tensor(matrix[None]).float(), alpha_retain, alpha_forget)
    apart = projector(sets[1], alpha_forget) @ (np.eye(6) - projector(sets[0], alpha_retain))
    assert ours[0].numpy() == pytest.approx(matrix @ (np.eye(6) - apart).T, abs=2e-3)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(2, 8, 3, stride=2, padding=1, groups=2)
        self.same = nn.Conv2d(8, 8, 3, padding="same", dilation=2)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.block(self.same(self.patches(x)).flatten(2).mT).mean(dim=1))


@pytest.mark.parametrize("exported", [False, True])
def test_every_matrix_is_seen_with_what_it_multiplies(exported):
    torch.manual_seed(0)
    module, batch, seen = Mixed().eval(), torch.randn(5, 2, 8, 8), []
    given = torch.export.export(module, (batch,)).module() if exported else module
    network = Network.of(given, "cpu")
    with torch.no_grad():
        with Watch(network.module, seen.append):
            watched = network.module(batch)
        assert torch.allclose(watched, module(batch), atol=1e-5)
        matrices = sum(one.numel() for one in module.parameters() if one.ndim > 1)
        assert sum(layer.weight.numel() for layer in seen) == matrices
        for layer, convolution in zip(seen, (module.patches, module.same), strict=False):
            flat = layer.weight.reshape(convolution.groups, 8 // convolution.groups, -1)
            product = (layer.rows() @ flat.mT).transpose(0, 1).flatten(1) + layer.bias
            assert torch.allclose(
                product, convolution(layer.inputs).movedim(1, -1).flatten(0, 2), atol=1e-5
            )
    assert last_features(network, batch.numpy()).shape == (5, 8)


class Counting(MemoryCache):
    def __init__(self):
        super().__init__()
        self.seen = []

    def put(self, key, arrays, seen):
        super().put(key, arrays, seen)
        self.seen.append(set(seen.ids))


@pytest.mark.parametrize(("kind", "slices"), [("random_forest", 1), ("mlp", 1), ("mlp", 3)])
def test_sisa_equals_a_fresh_run_without_the_person_and_retrains_one_shard(kind, slices):
    features, labels = blobs(600, classes=3)
    records = Records(features, labels, np.arange(600).astype(str).astype(object))
    task, cache = Classification((0, 1, 2)), Counting()
    parameters = {"epochs": 4} if kind == "mlp" else {"n_estimators": 5}
    recipe = ShardedRecipe(recipe_for(kind, parameters, task), 4, slices, 0)
    original = task.bind(
        applied("retrain", UnlearnRequest(None, recipe, records, records, cache=cache)).native,
        features,
    )
    theirs = records.ids == recipe.shards(records)[2].records.ids[-1]  # of the last slice
    order = UnlearnRequest(
        original, recipe, records.take(theirs), records.take(~theirs), intact=[0, 1, 3], cache=cache
    )
    cache.seen.clear()
    done = applied("sisa", order)
    assert cache.seen == []  # it went on from the last checkpoint, so made none
    shuffled = order.retain.take(np.random.default_rng(0).permutation(599))
    fresh = applied("retrain", replace(order, retain=shuffled, cache=MemoryCache()))
    assert np.array_equal(done.native.call(features), fresh.native.call(features))
    assert not np.array_equal(done.native.call(features), original.native.call(features))
    kept = [
        new is old
        for new, old in zip(done.native.model.shards, original.native.model.shards, strict=True)
    ]
    assert kept == [True, True, False, True]


def test_a_method_that_does_not_fit_says_why():
    order, _ = setting()
    tree = recipe_for("decision_tree", {}, TASK)
    of_tree = replace(
        order, original=TASK.bind(tree.fit(order.retain, Run(0)), order.retain.inputs), recipe=tree
    )
    assert [name for name, method in METHODS.items() if not misfit(method, of_tree)] == ["retrain"]
    assert "whole classes only" in misfit(METHODS["svd"], replace(order, label=None))
    assert "--recipe" in misfit(METHODS["retrain"], replace(order, recipe=None))
    guess = recipe_for("lenet", {}, TASK, guess=True)
    assert "--recipe" in misfit(METHODS["retrain"], replace(order, recipe=guess))


def test_a_regression_can_be_unlearned_from():
    features, _ = blobs(300)
    records, task = Records(features, features[:, 0] * 3.0), Regression()
    recipe = recipe_for("mlp", {"epochs": 30}, task)
    original = task.bind(adapt(recipe.fit(records, Run(0))), features)
    order = UnlearnRequest(
        original, recipe, records.take(np.arange(30)), records.take(np.arange(30, 300))
    )
    for name in ("neggrad", "finetune", "eu_k"):
        values = task.bind(applied(name, order).native, features)(features)
        assert np.corrcoef(values[30:], records.labels[30:])[0, 1] > 0.9


def test_parameters_go_to_the_methods_that_take_them():
    methods = select_methods(["SCRUB, eu-k", "retrain"])
    shares = share_out({"scrub.epochs": 2, "epochs": 5, "k": 1}, methods)
    assert shares == {"scrub": {"epochs": 2}, "eu_k": {"epochs": 5, "k": 1}, "retrain": {}}
    with pytest.raises(InputError, match="parameter 'beta'"):
        share_out({"beta": 1}, methods)
