"""The files of scikit-learn's and statsmodels' models, logged with plain MLflow."""

import sys

import cloudpickle
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from privaudit.audit.compute.remote import Environment
from privaudit.audit.readings.reading import Candidates
from privaudit.audit.readings.transformers import read_transformer
from tests.audit.readings.test_transformers import TEXTS
from tests.support.readings import LABELS, MEMBER, X, columns, read
from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES

pytestmark = pytest.mark.filterwarnings("ignore")
MEMBERS, OTHERS = people(4000, 0), people(4000, 1)
COLUMNS = ["age", "hours"]


def audit(workspace, uri, members, options=""):
    members.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    return workspace.audit(f"{uri} {FILES} --checks model_file --workers 1 {options}")


def test_a_logistic_regression_passes_only_with_all_its_members(workspace):
    model = LogisticRegression().fit(MEMBERS[COLUMNS], MEMBERS.outcome)
    uri = workspace.register("sklearn", "plain", model)
    ran = audit(workspace, uri, MEMBERS)
    assert ran.finding["status"] == "pass", ran.text
    assert ran.finding["facts"]["share_known_from"] == "the files"
    ran = audit(workspace, uri, MEMBERS[:3600])
    assert ran.finding["status"] == "inconclusive", ran.text


def test_a_forest_with_large_leaves_fails_by_its_thresholds(workspace):
    model = pipeline(RandomForestClassifier(min_samples_leaf=40, random_state=0), MEMBERS)
    ran = audit(workspace, workspace.register("sklearn", "forest", model), MEMBERS)
    assert ran.finding["status"] == "fail", ran.text
    assert "n_node_samples" in ran.finding["facts"]["statistics_to_strip"]


def test_models_in_their_own_environment_are_read_alike(workspace):
    worker = Environment(sys.executable, "ours", str(workspace.folder)).worker

    def there(model):
        return worker.request("pickle", "loads", (cloudpickle.dumps(model),), {})

    given = X[MEMBER, :5], LABELS[MEMBER]
    kept, removed = (sm.GLM(*given[::-1], sm.families.Binomial()).fit() for _ in range(2))
    removed.remove_data()
    forest = RandomForestClassifier(5, random_state=0).fit(*given)
    for model in (forest, LogisticRegression().fit(*given), kept, removed):
        ours, theirs = (columns(read(one, X[:, :5], LABELS)) for one in (model, there(model)))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    step, texts = TfidfVectorizer().fit(TEXTS[MEMBER]), Candidates(TEXTS, LABELS, None, 2)
    ours, theirs = (columns(read_transformer(one, texts)) for one in (step, there(step)))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
