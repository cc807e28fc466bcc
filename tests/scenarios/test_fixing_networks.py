"""`privaudit fix` on a network from a plain loop, which was logged with plain MLflow."""

import mlflow
import numpy as np
import torch
from torch import nn

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs
from tests.support.sandbox import QUICK

(X, Y), OTHERS, UNSEEN = (blobs(3000, seed=seed, width=20) for seed in range(3))


def overfitted():
    """Batch norm rules out DP-SGD, whose noise has no seed."""
    layers = nn.Linear(20, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 2)
    module = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.from_numpy(X)), torch.from_numpy(Y)).backward()
        optimizer.step()
    return module.eval()


def test_an_exported_network_gets_a_version_that_passes_and_can_be_trained_again(workspace):
    np.savez("in.npz", x=X, y=Y)
    np.savez("out.npz", x=OTHERS[0], y=OTHERS[1])
    old = workspace.register("pytorch", "net", overfitted(), input_example=np.zeros_like(X[:2]))
    ran = workspace.with_result(
        f"fix {old} --members in.npz --non-members out.npz --trials 3 {QUICK}"
    )
    assert ran.code == 0, ran.text
    fix = ran.result["fix"]
    assert (fix["outcome"], ran.result["verdict"]) == ("fixed", "pass")
    assert any("torch.optim.AdamW" in line for line in fix["lines"])

    before, after = (mlflow.pyfunc.load_model(uri) for uri in (old, "models:/net/2"))
    assert after.metadata.signature == before.metadata.signature
    answers = after.predict(UNSEEN[0])
    right = [
        (one.argmax(axis=1) == UNSEEN[1]).mean() for one in (before.predict(UNSEEN[0]), answers)
    ]
    assert right[1] > right[0] - 0.02

    target = Classification((0, 1)).bind(adapt(mlflow.pytorch.load_model("models:/net/2")), X)
    again = own_recipe(target, Records(X, Y)).changed(fix["changes"]).fit(Records(X, Y), Run(0))
    np.testing.assert_allclose(again.call(UNSEEN[0]), answers, atol=1e-3)
