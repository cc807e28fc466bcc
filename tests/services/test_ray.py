"""Work on a cluster of two nodes gives what it gives here."""

from pathlib import Path

import numpy as np
import pytest

from privaudit.audit.checks.extraction.samples import Sampler
from privaudit.audit.checks.update.simulation import Simulator
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.updates import plan_of
from tests.services import servers
from tests.support.samples import blobs, context, people
from tests.support.tiny import module, tokenizer

RECIPE = """
import os, pathlib, signal
from sklearn.ensemble import RandomForestClassifier

def fit(features, labels, seed):
    import ray

    if ray.is_initialized() and ray.get_runtime_context().get_task_id():
        folder = pathlib.Path({folder!r})
        (folder / ("node-" + ray.get_runtime_context().get_node_id())).touch()
        if not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return RandomForestClassifier(100, random_state=seed).fit(features, labels)
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        servers.ray_cluster(tmp_path_factory.mktemp("ray")) as at,
    ):
        for name, value in servers.RAY.items():
            patch.setenv(name, value)
        yield at


@pytest.fixture(autouse=True)
def nothing_falls_back(caplog):
    yield
    assert [r.message for r in caplog.get_records("call") if "runs here" in r.message] == []


def test_references_are_equal_although_a_worker_is_killed(workspace, address):
    x, y = blobs(3000)
    np.savez("data.npz", x=x, y=y)
    workspace.write("recipe.py", RECIPE.format(folder=str(workspace.folder)))
    assert workspace.train("m", "{path: data.npz}", "{recipe: 'recipe.py:fit'}").code == 0
    line = "models:/m/1 --references 8 --attacks learned --fresh --workers 2"
    here, there = (workspace.audit(f"{line} {more}") for more in ("", f"--ray {address}"))
    assert there.result["cost"]["references_trained"] == 8
    assert there.result["findings"] == here.result["findings"]
    assert (Path("killed").exists(), len(list(Path().glob("node-*")))) == (True, 2)


def test_shards_are_equal(workspace, address):
    import mlflow

    people(600).to_csv("people.csv", index=False)
    data, model = "{path: people.csv, label: outcome, id: id}", "{kind: mlp, params: {epochs: 3}}"
    assert workspace.train("s", data, model, "shards: 3").code == 0
    assert workspace.run(f"train s.yaml --ray {address}").code == 0
    asked = people(20, seed=1).drop(columns=["id", "outcome"])
    here, there = (mlflow.pyfunc.load_model(f"models:/s/{n}").predict(asked) for n in (1, 2))
    assert np.array_equal(here, there)


def test_shadow_updates_are_equal(address):
    records = Records(*blobs(300))
    native = recipe_for("mlp", {"epochs": 2}, Classification((0, 1))).fit(records, Run(0))
    found = []
    for ray in (None, address):
        given = context(native, records, records, ray=ray)
        simulator = Simulator(
            given, given.target, plan_of(Step(), given.target), records.sample(20)
        )
        found.append(simulator.random(records, 5, 300).changes)
    assert np.array_equal(*found)


def test_samples_of_text_are_equal(address):
    sampler = Sampler(LanguageModel.of(module(1), tokenizer(), "cpu"), [], (), 20, seed=0)
    here, there = (
        list(
            sampler.batches(
                "top_k",
                100,
                Context(None, None, None, settings=Settings(ray=ray)),
                Records(*blobs(2)),
            )
        )
        for ray in (None, address)
    )
    for ours, theirs in zip(here, there, strict=True):
        assert np.array_equal(ours["tokens"], theirs["tokens"])
        assert ours["zlib"] == pytest.approx(theirs["zlib"])


def test_a_cluster_that_is_not_there_is_named(workspace):
    ran = workspace.audit(f"models:/m/1 --ray {servers.HOST}:{servers.free_port()}")
    assert (ran.code, "No Ray cluster" in ran.text) == (4, True)
    assert workspace.audit("models:/m/1 --ray local").code == 2


def test_a_fix_finds_the_same_on_the_cluster(workspace, address):
    x, y = blobs(4000, width=3)
    np.savez("fix.npz", x=x, y=y)
    assert workspace.train("f", "{path: fix.npz, holdout: 0.5}", "{kind: decision_tree}").code == 0
    line = "fix models:/f/1 --trials 3 --fresh --workers 2 --skip-advisory"
    here, there = (workspace.with_result(f"{line} {more}") for more in ("", f"--ray {address}"))
    assert (there.code, there.result["fix"]["trials"]) == (0, here.result["fix"]["trials"])
