"""Leaks that an average or a second output would hide, from the registry to the exit code."""

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from tests.support.samples import blobs, people, pipeline
from tests.support.sandbox import FILES, QUICK

MEMBERS, OTHERS = people(3000), people(3000, seed=1)
AUDIT = f"{FILES} {QUICK} --checks membership"


def save(members, others):
    members.to_csv("members.csv", index=False)
    others.to_csv("others.csv", index=False)


def test_a_model_that_picks_out_its_fraud_cases_fails_and_is_not_promoted(workspace):
    members, others = (
        side.assign(outcome=np.where(side.index < 15, "fraud", "fine"))
        for side in (MEMBERS, OTHERS)
    )
    save(members, others)
    model = pipeline(lightgbm.LGBMClassifier(verbose=-1, n_jobs=1), members)
    uri = workspace.register("sklearn", "fraud", model)
    ran = workspace.audit(f"{uri} {AUDIT} --sensitive region")
    assert ran.code == 1
    assert "class “fraud”" in ran.finding["reason"]
    report = (ran.folder / "report.html").read_text()
    assert "class “fraud”, with 15 members" in report[: report.index("</header>")]
    assert report.index("Risk by group") < report.index("All attacks")
    assert workspace.run(f"promote {uri} --alias production").code == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_forest_fails_on_either_side_of_its_embedding(workspace, order):
    forest = pipeline(RandomForestClassifier(20, random_state=0), MEMBERS[:800])
    save(MEMBERS[:800], OTHERS[:800])

    class Both(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            embedding, shares = forest[0].transform(model_input), forest.predict_proba(model_input)
            return dict([("embedding", embedding), ("probabilities", shares)][::order])

    uri = workspace.register("pyfunc", "both", python_model=Both())
    ran = workspace.audit(f"{uri} {AUDIT}")
    assert (ran.code, ran.finding["metrics"]["auc"]["low"] > 0.7) == (1, True)
    assert ran.finding["facts"]["further_outputs_attacked"] == "‘embedding’"


def test_the_method_that_is_served_is_attacked_beside_the_probabilities(workspace):
    class Telling(LogisticRegression):
        def fit(self, x, y):
            self.known_ = x[:, 1]
            return super().fit(x, y)

        def predict(self, x):
            return pd.DataFrame(
                {"label": super().predict(x), "new": ~np.isin(x[:, 1], self.known_)}
            )

    members, others = (
        side[:600].assign(hours=side.hours[:600] + side.index[:600] / 1e5)
        for side in (MEMBERS, OTHERS)
    )
    save(members, others)
    ran = workspace.audit(
        f"{workspace.register('sklearn', 'telling', pipeline(Telling(), members))} {AUDIT}"
    )
    assert ran.code == 1
    assert "‘predict.new’" in ran.finding["reason"]


def test_a_network_s_second_output_is_attacked(workspace):
    inside, outside = blobs(600), blobs(600, seed=1)
    for name, (x, y) in (("inside", inside), ("outside", outside)):
        np.savez(name, x=x, y=y)

    class Nearest(torch.nn.Linear):
        def forward(self, x):
            distance = (x[:, None] - self.known).square().sum(2).amin(1)
            return distance, super().forward(x)

    module, line = Nearest(8, 2), LogisticRegression().fit(*inside)
    module.register_buffer("known", torch.tensor(inside[0]))
    module.weight.data = torch.tensor(np.vstack([-line.coef_, line.coef_]) / 2).float()
    uri = workspace.register("pytorch", "nearest", module, serialization_format="pickle")
    files = "--members inside.npz --non-members outside.npz"
    ran = workspace.audit(f"{uri} {files} {QUICK} --checks membership")
    assert ran.code == 1
    assert "output ‘0’" in ran.finding["reason"]
    assert ran.result["performance"]["accuracy"] > 0.7
