"""DP-SGD does what its accountant assumes."""

import secrets

import numpy as np
import pytest
import torch
from scipy import stats

from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.noise import PrivateOptimizer
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def entropy(monkeypatch):
    """Seeds the system's randomness, and counts the bytes that are taken from it."""
    rng, taken = np.random.default_rng(0), []
    monkeypatch.setattr(secrets, "token_bytes", lambda size: taken.append(size) or rng.bytes(size))
    return taken


def noise(size):
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.zeros(size))
    optimizer = PrivateOptimizer(
        torch.optim.SGD([weights], 1), noise_multiplier=3, max_grad_norm=2, expected_batch_size=4
    )
    optimizer.step_on_nobody()
    return weights.detach().numpy()


def test_the_noise_is_gaussian_and_each_number_has_randomness_of_its_own(entropy):
    assert stats.kstest(noise(50_000), stats.norm(0, 3 * 2 / 4).cdf).pvalue > 0.01
    assert sum(entropy) == 8 * 50_000


def test_a_seed_repeats_neither_noise_nor_batches():
    def batch():
        torch.manual_seed(0)
        return next(Privacy(epsilon=1).batches(1000, 2)).tolist()

    assert not np.allclose(noise(100), noise(100))
    assert batch() != batch()


def test_batches_are_poisson_samples(entropy):
    sizes = np.array([len(rows) for rows in Privacy(epsilon=1).batches(2000, 2000)])
    assert len(sizes) == 2000
    assert (sizes.mean(), sizes.var()) == pytest.approx((1, 1), abs=0.1)
    assert (sizes == 0).mean() == pytest.approx(np.exp(-1), abs=0.04)


def test_an_empty_batch_takes_a_step_too(entropy, monkeypatch):
    sizes, add_noise = [], PrivateOptimizer.add_noise

    def counted(optimizer):
        sizes.append(len(optimizer.grad_samples[0]))
        add_noise(optimizer)

    monkeypatch.setattr(PrivateOptimizer, "add_noise", counted)
    given = {"epochs": 2, "batch_size": 1, "hidden": [4], "dp": {"epsilon": 3}}
    native = recipe_for("mlp", given, Classification((0, 1, 2))).fit(Records(*blobs(30, 3)), Run(0))
    assert (len(sizes), min(sizes)) == (60, 0)
    assert all(weights.isfinite().all() for weights in native.model.parameters())
