"""Small networks that learn random labels by heart, and the reading of their files."""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.readings.reading import Attacker, Candidates

RECORDS = 400
MEMBER = np.arange(RECORDS) % 2 == 0
EVERYONE = Attacker(np.arange(RECORDS), 0.5)
LABELS = np.random.default_rng(1).integers(3, size=RECORDS)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(RECORDS, *shape)).astype(np.float32)


def trained(module, x, y=LABELS, loss=nn.functional.cross_entropy, steps=30, rate=0.01):
    x, y = torch.from_numpy(x[MEMBER]), torch.from_numpy(y[MEMBER])
    optimizer = torch.optim.Adam(module.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(module(x), y).backward()
        optimizer.step()
    return module.eval()


def dense(outputs=3, *last):
    return nn.Sequential(nn.Linear(30, 64), nn.ReLU(inplace=True), nn.Linear(64, outputs), *last)


def read(model, x, y=LABELS):
    native = adapt(model, "cpu")
    return flavor_of(native).read(native, Candidates(x, y))


def auc(reading, column=1, attacker=EVERYONE):
    """By default that of the first layers' weights alone, in which the answers have no part."""
    columns = reading.columns(attacker)
    assert np.isfinite(columns).all()
    assert 2 <= columns.shape[1] <= 6
    return roc_auc_score(MEMBER[attacker.rows], columns[:, column])
