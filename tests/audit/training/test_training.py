import os
import threading
import time

import numpy as np
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.compute.executor import Executor
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.xgboost import XgboostRecipe
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.fingerprint import fingerprint, local_sources
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs, context

BINARY = Classification((0, 1))


def run_all(jobs):
    results = {}
    with Executor(2) as executor:
        executor.run(jobs, results.__setitem__)
    return [results[position] for position in range(len(jobs))]


def test_jobs_are_shared_among_processes(tmp_path):
    def meet():
        """Ends only once both processes are at work."""
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return os.getpid()

    assert len(set(run_all([meet, meet]))) == 2


def test_a_job_that_cannot_be_pickled_runs_here():
    lock = threading.Lock()
    assert run_all([lambda: time.sleep(0.5) or lock.locked()] * 6) == [False] * 6


def test_a_job_s_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_all([lambda: 1, lambda: 1 / 0])


def test_the_result_does_not_depend_on_the_number_of_workers():
    members, others = Records(*blobs(1500)), Records(*blobs(1500, seed=1))
    model = RandomForestClassifier(150, random_state=0).fit(members.inputs, members.labels)
    one, two = (
        check_membership(context(model, members, others, workers=n, references=6)).finding
        for n in (1, 2)
    )
    assert one == two


def test_a_fingerprint_follows_parameters_and_code():
    def model(power, trees=5):
        return make_pipeline(FunctionTransformer(lambda x: x**power), RandomForestClassifier(trees))

    assert fingerprint(model(2)) == fingerprint(model(2))
    assert len({fingerprint(m) for m in (model(2), model(3), model(2, trees=6))}) == 3


def test_a_recipe_s_sources_include_what_it_imports_inside_functions(tmp_path):
    (tmp_path / "team").mkdir()
    files = {
        "fit.py": "import numpy\ndef fit():\n from team import net",
        "team/net.py": "from . import layers",
        "team/layers.py": "",
        "other.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert [file.name for file in local_sources(tmp_path / "fit.py", [tmp_path])] == [
        "fit.py",
        "net.py",
        "layers.py",
    ]


@pytest.mark.parametrize("classes", [2, 3])
def test_xgboost_s_parameters_are_read_off_its_trees(classes):
    model = xgboost.XGBClassifier(n_estimators=12, max_depth=4, learning_rate=0.07).fit(
        *blobs(1000, classes)
    )
    loaded = xgboost.Booster(model_file=model.get_booster().save_raw())
    recipe = XgboostRecipe.of(loaded, Classification(tuple(range(classes))))
    assert (recipe.rounds, recipe.parameters["max_depth"], recipe.parameters["eta"]) == (
        12,
        4,
        0.07,
    )


def test_the_best_epoch_on_the_validation_records_is_kept():
    training, validation, history = Records(*blobs(200)), Records(*blobs(300, seed=1)), []
    recipe = recipe_for("mlp", {"epochs": 40, "learning_rate": 0.01}, BINARY)
    model = BINARY.bind(
        recipe.fit(training, Run(0, validation=validation, on_epoch=history.append)),
        training.inputs,
    )
    losses = [epoch["validation_loss"] for epoch in history]
    assert losses[-1] > 1.5 * min(losses)
    assert -model(validation.inputs)[np.arange(300), validation.labels].mean() == pytest.approx(
        min(losses), rel=1e-4
    )


def test_private_training_learns_and_cannot_be_replayed_from_its_seed():
    training = Records(*blobs(2000))
    recipe = recipe_for(
        "mlp", {"epochs": 3, "hidden": [8], "learning_rate": 0.02, "dp": {"epsilon": 3}}, BINARY
    )
    first, second = (
        BINARY.bind(recipe.fit(training, Run(0)), training.inputs)(training.inputs) for _ in "12"
    )
    assert (first.argmax(axis=1) == training.labels).mean() > 0.7
    assert np.abs(first - second).max() > 0.01
