"""The files of boosters, as MLflow stores them and as their own environments hold them."""

import pickle
import sys

import lightgbm
import mlflow
import pytest

from privaudit.audit.compute.remote import Environment
from tests.audit.readings.test_boosting import (
    MEMBER,
    THREE,
    X,
    cat,
    fitted,
    hist,
    light,
    plain,
    read,
    xg,
)
from tests.support.samples import NUMBERS, people

TABLE = people(1500)
MODELS = {
    "lightgbm": lambda x, y: lightgbm.train(
        {"objective": "binary", "verbose": -1, "seed": 0}, lightgbm.Dataset(x, y), 40
    ),
    "xgboost": lambda x, y: xg(learning_rate=0.17, enable_categorical=True).fit(x, y),
    "catboost": lambda x, y: cat(cat_features=["region"], one_hot_max_size=5).fit(x, y),
}


@pytest.mark.parametrize("flavor", MODELS)
def test_the_files_of_a_logged_booster_fail_with_no_reference(workspace, flavor):
    table = TABLE[["id", *NUMBERS]].assign(
        region=TABLE.region.fillna("none").astype("category"), outcome=1 * (TABLE.outcome == "yes")
    )
    table[:800].to_parquet("train.parquet")
    table[800:].to_parquet("test.parquet")
    model = MODELS[flavor](table[[*NUMBERS, "region"]][:800], table.outcome[:800])
    getattr(mlflow, flavor).log_model(
        model, name="m", registered_model_name="m", pip_requirements=[]
    )
    ran = workspace.with_result(
        "audit models:/m/1 --members train.parquet --non-members test.parquet --label outcome "
        "--id id --checks model_file --workers 1"
    )
    assert ran.code == 1, ran.text
    [finding] = ran.result["findings"]
    assert finding["metrics"]["auc"]["value"] > 0.8
    assert finding["facts"]["share_of_training_records_held"] == pytest.approx(1)
    assert not [one for one in finding["warnings"] if "no attack reads" in one]


def test_a_booster_in_its_own_environment_is_read(tmp_path):
    worker = Environment(sys.executable, "digest", str(tmp_path)).worker
    try:
        for model in (light(), xg(), cat(), plain(), hist()):
            there = worker.module("pickle").loads(pickle.dumps(fitted(model, X, THREE)))
            reading = read(there, X, THREE)
            assert (reading.share_held(MEMBER), reading.unread) == (pytest.approx(1), ())
    finally:
        worker.stop()
