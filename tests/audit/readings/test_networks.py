"""Reading the weights of small networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

from privaudit.audit.data.paged import Paged
from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.flavors.pytorch import with_bases
from privaudit.audit.readings.networks.mlp import read_mlp
from privaudit.audit.readings.reading import Attacker, Candidates, UnreadableError
from tests.support.networks import (
    EVERYONE,
    LABELS,
    MEMBER,
    RECORDS,
    auc,
    dense,
    numbers,
    read,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, IMAGES = numbers(30), numbers(2, 8, 8)


@pytest.fixture(scope="module")
def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 4, stride=2), nn.ReLU()
    return trained(nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 3)), IMAGES)


def test_weights_show_the_members_and_nobody_else(convolutional):
    reading = read(convolutional, IMAGES)
    assert not reading.unread
    assert auc(reading, 0) > 0.8
    assert auc(reading, 2) > 0.7  # the second convolution
    assert auc(reading, 2, Attacker(np.arange(RECORDS // 2), 0.5, 0.5)) > 0.7
    assert 0.4 < auc(read(convolutional, numbers(2, 8, 8, seed=5)), 0) < 0.6


def test_neither_order_nor_paging_changes_a_score(convolutional):
    order = np.random.default_rng(0).permutation(RECORDS)
    shuffled = read(convolutional, Paged(IMAGES.__getitem__, order), LABELS[order])
    expected = read(convolutional, IMAGES).columns(EVERYONE)[order]
    assert shuffled.columns(EVERYONE) == pytest.approx(expected, abs=0.01)


def test_probabilities_are_read_as_their_logits_are():
    module = trained(dense(), X)
    as_shares = read(nn.Sequential(module, nn.Softmax(1)), X).columns(EVERYONE)
    assert as_shares == pytest.approx(read(module, X).columns(EVERYONE), abs=0.01)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("are_values", [True, False])
def test_values_and_yes_or_no_labels(width, are_values):
    y = numbers(width, seed=2) if are_values else (numbers(width, seed=2) > 0).astype(np.float32)
    loss = nn.MSELoss() if are_values else nn.BCEWithLogitsLoss()
    module = trained(dense(width), X, y, loss, steps=15)
    assert auc(read(module, X, y.squeeze() if are_values else y.squeeze().astype(int))) > 0.65


class WithTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.table = dense(), nn.Parameter(torch.randn(RECORDS))

    def forward(self, x):
        return self.layers(x) + self.table[(x[:, :1].abs() * 50).long()]


def test_what_is_not_attacked_is_named():
    assert "400 numbers" in read(WithTable(), X).unread[0]
    with pytest.raises(UnreadableError, match="no linear"):
        read(nn.BatchNorm1d(3), numbers(3))
    with pytest.raises(UnreadableError, match="do not match"):
        read(dense(2), X, np.column_stack([LABELS] * 3))


def test_a_base_is_subtracted_if_it_is_at_hand(tmp_path):
    module = dense()
    torch.save(module.state_dict(), tmp_path / "base.pt")
    native = adapt(trained(module, X, steps=3, rate=1e-4), "cpu")
    torch.save(module.state_dict(), tmp_path / "itself.pt")

    def less(name):
        return flavor_of(native).read(
            with_bases(native, [f"{tmp_path}/{name}"]), Candidates(X, LABELS)
        )

    assert auc(less("base.pt")) > 0.8
    assert auc(less("itself.pt")) == auc(read(module, X)) < 0.62
    assert "not on this machine" in less("gone.pt").unread[0]


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (MLPClassifier(activation="tanh", solver="lbfgs"), X, LABELS),
        (MLPClassifier(), sparse.csr_matrix(X * (X > 0)), (numbers(2) > 0).astype(int)),
        (MLPRegressor(hidden_layer_sizes=(32, 32)), X, numbers(seed=3)),
    ],
)
def test_scikit_learns_perceptrons(model, x, y):
    model.set_params(max_iter=20, learning_rate_init=0.01, random_state=0).fit(x[MEMBER], y[MEMBER])
    assert auc(read_mlp(adapt(model), Candidates(x, y))) > 0.62
    assert 0.4 < auc(read_mlp(adapt(model), Candidates(numbers(30, seed=5), y)), 0) < 0.6


def test_the_optimisers_momentum_shows_what_the_weights_do_not():
    model = MLPClassifier(max_iter=2, batch_size=50, learning_rate_init=1e-5, random_state=0)
    reading = read_mlp(adapt(model.fit(X[MEMBER], LABELS[MEMBER])), Candidates(X, LABELS))
    assert reading.statistics == ("_optimizer",)
    assert auc(reading, 3) > 0.95
    assert max(auc(reading, n, replace(EVERYONE, stripped=True)) for n in range(5)) < 0.62


def test_a_count_shows_that_members_are_missing_but_confirms_none():
    model = MLPClassifier(max_iter=3, early_stopping=True, random_state=0)
    reading = read_mlp(adapt(model.fit(X[MEMBER], LABELS[MEMBER])), Candidates(X, LABELS))
    assert reading.share_held(MEMBER) is None
    assert reading.share_held(MEMBER & (np.arange(RECORDS) >= 12)) == pytest.approx(0.97, abs=0.01)
