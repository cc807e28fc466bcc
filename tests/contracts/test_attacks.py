"""Every attack, on a model that leaks and on one with nothing to find."""

from dataclasses import replace

import numpy as np
import pytest

from privaudit.audit.attacks import lira
from privaudit.audit.attacks.boundary import hop_skip_jump
from privaudit.audit.attacks.table import ATTACKS
from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.data.records import Records
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.gradients import gradient_norms
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support.samples import context, digits


@pytest.fixture(scope="module")
def leaky():
    images, labels = digits()
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(len(labels)) < 0.6, rng.permutation(labels), labels)
    sets = [Records(images[rows], noisy[rows]) for rows in np.arange(1800).reshape(3, 600)]
    recipe = recipe_for("mlp", {"epochs": 80, "learning_rate": 0.004}, Classification.of(labels))
    settings = {"attacks": ["all"], "query_budget": 200, "boundary_records": 600}
    return context(recipe.fit(sets[0], Run(0)), sets[0], sets[1], recipe, **settings), sets[2]


@pytest.fixture(scope="module")
def with_leak(leaky):
    return check_membership(leaky[0]).finding


@pytest.fixture(scope="module")
def without_leak(leaky):
    """The same model, but neither set was trained on."""
    return check_membership(replace(leaky[0], members=leaky[1])).finding


def auc(finding, name):
    return next(attack for attack in finding.attacks if attack.name == name).metrics["auc"]


@pytest.mark.parametrize("name", ATTACKS)
def test_attack_finds_a_leak(with_leak, name):
    assert auc(with_leak, name).low > 0.6


@pytest.mark.parametrize("name", [*ATTACKS, "blind"])
def test_attack_finds_nothing_where_there_is_nothing(without_leak, name):
    assert auc(without_leak, name).value == pytest.approx(0.5, abs=0.06)


def test_the_blind_twin_does_not_see_the_leak(with_leak):
    assert auc(with_leak, "blind").value == pytest.approx(0.5, abs=0.06)


def test_every_attack_reports_its_access_its_search_and_its_frozen_threshold(with_leak):
    for attack in with_leak.attacks[:-1]:
        assert attack.access.startswith(("labels", "scores", "weights"))
        assert sorted(trial.fold for trial in attack.trials if trial.chosen) == [0, 1, 2, 3, 4]
        assert attack.metrics["threshold_fpr"].value < 0.035
        assert attack.metrics["balanced_accuracy"].low > 0.55
        for found in attack.metrics.values():
            assert 0 <= found.low <= found.value <= found.high <= 1
    assert [attack.name for attack in with_leak.attacks if attack.headline] == ["white_box"]


def test_the_learned_attack_beats_the_loss_at_few_false_alarms(with_leak):
    found = {
        a.name: a.metrics["tpr_at_fpr_0.01"].value
        for a in with_leak.attacks
        if "tpr_at_fpr_0.01" in a.metrics
    }
    assert found["learned"] > 2 * found["loss"]


def test_offline_lira_is_one_sided():
    references = np.random.default_rng(0).normal(size=(3, 4, 1))
    inside, none = np.tile([True, False, True, False], (3, 1)), np.zeros(3)
    evidence = Evidence(
        {"confidence": np.array([[-50.0], [0], [5]])},
        {"confidence": references},
        inside,
        none,
        none,
    )
    for per_record in (False, True):
        far_below, usual, above = lira.offline(
            lira.LIRA_OFFLINE.prepare(evidence, 0), per_record, views=False
        )
        assert far_below < usual < above


def test_hop_skip_jump_finds_the_distance_to_a_plane_within_its_budget():
    rng, queries = np.random.default_rng(0), []
    normal = np.ones(20) / 20**0.5
    origins = rng.normal(size=(30, 20)) - 5 * normal

    def crossed(points):
        queries.append(len(points))
        return points @ normal > 0

    def directions(count):
        drawn = rng.normal(size=(count, 20))
        return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)

    found = hop_skip_jump(
        origins, rng.normal(size=(2, 30, 20)) + 6 * normal, crossed, directions, 1000
    )
    assert len(queries) <= 1000
    assert set(queries) == {30}
    assert (found @ normal > 0).all()
    assert np.linalg.norm(found - origins, axis=1) == pytest.approx(-origins @ normal, rel=0.05)


def test_gradient_norms_are_those_of_single_records(leaky):
    import torch

    target, some = leaky[0].target, leaky[0].non_members.take(np.arange(4))
    module, found = target.native.model, gradient_norms(target, some)
    weights = [layer.weight for layer in module if isinstance(layer, torch.nn.Linear)]
    for row, (image, label) in enumerate(zip(some.inputs, some.labels, strict=True)):
        loss = torch.nn.functional.cross_entropy(
            module(torch.tensor(image[None])).double(), torch.tensor([label])
        )
        norm = torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)]).norm()
        assert found[row, 0] == pytest.approx(norm.log().item(), abs=1e-3)
