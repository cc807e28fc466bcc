"""The check of a model's files, from the reading to the finding."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from privaudit import audit_model
from tests.support.samples import QUICK, blobs

X, Y = blobs(6000)
TPR = "tpr_at_fpr_0.01"


def findings(model, members, others, checks=("membership", "model_file"), **options):
    sides = ((X[rows], Y[rows]) for rows in (members, others))
    return audit_model(model, *sides, checks=list(checks), **QUICK | options).result.findings


@pytest.fixture(scope="module")
def booster():
    model = LGBMClassifier(n_estimators=20, random_state=0, n_jobs=1, verbose=-1)
    return model.fit(X[:2000], Y[:2000])


@pytest.fixture(scope="module")
def line():
    return LogisticRegression().fit(X[:3000], Y[:3000])


def test_the_files_tell_more_than_the_answers_and_less_to_who_holds_less(booster):
    answers, files = findings(booster, slice(2000), slice(2000, 2700))
    facts, found = files.facts, files.metrics[TPR]
    assert (files.status, facts["share_of_training_records_held"]) == ("fail", 1)
    assert found.low > 3 * answers.metrics[TPR].high
    assert found.low > facts[f"{TPR}_holding_0.9"]
    assert facts["auc_holding_0.9"] > facts["auc_holding_0.5"]
    assert facts["auc_without_statistics"] < files.metrics["auc"].low
    assert facts["statistics_to_strip"] in files.next_step
    assert [row[0] for row in files.exhibits[0].rows] == ["100%", "90%", "50%", "100%"]


def test_alone_it_trains_nothing_and_the_order_of_the_files_does_not_count(booster):
    shuffled = np.random.default_rng(0).permutation(2000)
    results = [
        audit_model(
            booster, (X[rows], Y[rows]), (X[2000:2700], Y[2000:2700]), checks=["model_file"]
        ).result
        for rows in (slice(2000), shuffled)
    ]
    assert [(one.verdict, one.cost.references_trained) for one in results] == [("fail", 0)] * 2
    assert results[0].findings[0].metrics == results[1].findings[0].metrics


def test_records_that_the_model_never_saw_show_nothing_and_do_not_pass(booster):
    [files] = findings(booster, slice(3000, 5000), slice(5000, None), ["model_file"])
    assert files.metrics["auc"].low < 0.5 < files.metrics["auc"].high
    assert (files.status, "records" in files.causes) == ("inconclusive", True)


@pytest.mark.parametrize(("held", "status"), [(3000, "pass"), (2700, "inconclusive")])
def test_safe_files_pass_only_with_all_the_members(line, held, status):
    answers, files = findings(line, slice(held), slice(3000, None))
    assert (answers.status, files.status) == ("pass", status)


def test_files_that_are_not_read_fail_with_the_answers_and_never_pass():
    tree = DecisionTreeClassifier(random_state=0).fit(X[:600], Y[:600])
    state = tree.tree_.__getstate__()  # so that the function holds no model that could be found

    def leaky(inputs):
        nodes, values, at = state["nodes"], state["values"][:, 0], np.zeros(len(inputs), int)
        for _ in range(state["max_depth"]):
            node = nodes[at]
            left = inputs[np.arange(len(at)), node["feature"]] <= node["threshold"]
            child = np.where(left, node["left_child"], node["right_child"])
            at = np.where(child < 0, at, child)
        return values[at]

    sides = slice(600), slice(600, 1200)
    assert [one.status for one in findings(leaky, *sides, attacks=["loss"], references=0)] == [
        "fail",
        "fail",
    ]
    [files] = findings(leaky, *sides, ["model_file"])
    assert (files.status, files.causes, files.metrics) == ("inconclusive", ["unexamined"], {})


def test_weights_that_only_the_members_have_are_not_taken_for_a_leak(line):
    table = pd.DataFrame(X[3000:]).add_prefix("x").assign(label=Y[3000:], weight=1.0)
    table.loc[:1499, "weight"] = np.random.default_rng(0).lognormal(0, 0.7, 1500)
    sides = table[:1500], table[1500:]
    audit = audit_model(line, *sides, label="label", weight="weight", checks=["model_file"])
    assert audit.verdict == "inconclusive"
    assert audit.result.findings[0].metrics["auc"].value < 0.55
