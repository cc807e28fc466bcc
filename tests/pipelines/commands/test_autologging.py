"""MLflow's autologging is off in our work, and as the user had it afterwards."""

import sys
from pathlib import Path

import mlflow
import pytest
from sklearn.tree import DecisionTreeClassifier

from privaudit import audit_model
from privaudit.pipelines.commands.autologging import without_autologging
from tests.support.samples import blobs, people
from tests.support.workers import in_a_helper

MEMBERS, OTHERS = blobs(200, 2, 0), blobs(200, 2, 1)
QUICK = {"attacks": ["learned"], "references": 2, "workers": 1, "checks": ["membership"]}
RECIPE = """
import mlflow
from sklearn.tree import DecisionTreeClassifier
mlflow.sklearn.autolog()
def fit(features, labels, seed):
    mlflow.sklearn.autolog(log_input_examples=True)
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    numbers = make_column_transformer(("passthrough", make_column_selector(dtype_include="number")))
    return make_pipeline(numbers, DecisionTreeClassifier()).fit(features, labels)
"""


@pytest.fixture(autouse=True)
def left_off(own_workspace):
    own_workspace.client.create_experiment("theirs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
        yield
    mlflow.sklearn.autolog(disable=True)


def runs():
    return mlflow.search_runs(search_all_experiments=True, output_format="list")


def fit(features, labels, seed=0):
    return DecisionTreeClassifier(random_state=seed).fit(features, labels)


def fit_with_autologging(features, labels, seed):
    mlflow.sklearn.autolog()
    return fit(features, labels, seed)


@pytest.mark.parametrize("recipe", [None, fit_with_autologging])
def test_an_audit_in_a_notebook_logs_nothing_and_the_notebook_goes_on_logging(recipe):
    model = fit(*MEMBERS)
    mlflow.sklearn.autolog(log_models=False, log_datasets=False)
    audit_model(model, MEMBERS, OTHERS, recipe=recipe, **QUICK)
    assert runs() == []
    fit(*MEMBERS)
    [run] = runs()
    assert (run.data.tags["estimator_name"], run.outputs.model_outputs) == (
        type(model).__name__,
        [],
    )


def test_a_recipe_does_not_leave_it_on():
    with without_autologging():
        with without_autologging():
            mlflow.autolog()
        fit(*MEMBERS)
    import lightgbm

    lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit(*MEMBERS)
    fit(*MEMBERS)
    assert runs() == []


def test_a_worker_is_covered_once_a_recipe_imports_mlflow_there():
    def job():
        import numpy as np
        from sklearn.dummy import DummyClassifier

        was_imported = "mlflow" in sys.modules
        import mlflow

        mlflow.sklearn.autolog()
        DummyClassifier().fit(np.eye(2), [0, 1])
        return was_imported

    with without_autologging():
        assert in_a_helper(job) is False
    assert runs() == []


def test_training_logs_only_the_model_that_it_registers(own_workspace):
    people(200).to_csv("people.csv", index=False)
    Path("logging_recipe.py").write_text(RECIPE)
    data = "{path: people.csv, label: outcome, id: id}"
    ran = own_workspace.train("logged", data, "{recipe: 'logging_recipe.py:fit'}")
    assert ran.code == 0, ran.text
    [run] = runs()
    assert (len(run.outputs.model_outputs), "estimator_name" in run.data.tags) == (1, False)
