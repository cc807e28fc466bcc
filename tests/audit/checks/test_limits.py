"""A limit that is off decides nothing, and one that is on passes only what was examined."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from privaudit.audit.checks.extraction import judgement as extraction
from privaudit.audit.checks.extraction.prefixes import Prefixes, TextSet
from privaudit.audit.checks.extraction.recital import Recital
from privaudit.audit.checks.extraction.returned import Returned
from privaudit.audit.checks.link.check import check_link
from privaudit.audit.checks.update import judgement as update
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import Estimate
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.audit.checks.test_graphs import graph, sides
from tests.support.samples import context, people, records


def test_links_are_only_measured_without_a_limit():
    one, labels = graph()
    members, others = sides(one, labels)
    torch.manual_seed(0)
    native = recipe_for("gcn", {"epochs": 20}, Classification.of(labels)).fit(members, Run(0))
    given = replace(context(native, members, others), policy=Policy(link={"auc_gain": None}))
    finding = check_link(given)
    assert (finding.status, finding.metrics["auc_gain"].low > 0.02) == ("info", True)


@pytest.mark.parametrize(
    ("limits", "labels", "real", "status", "causes"),
    [
        ({}, 0.0, 100, "inconclusive", ["attacks"]),
        ({}, 0.5, 100, "fail", None),
        ({}, 0.5, 999, "inconclusive", ["precision", "attacks"]),
        ({"reconstruction_gain": None}, 0.0, 100, "pass", None),
        ({"reconstruction_gain": None, "label_gain": None}, 0.5, 100, "info", None),
    ],
)
def test_an_update_whose_content_cannot_be_rebuilt(limits, labels, real, status, causes):
    limits = Policy(update=limits).limits("update")
    gains = {
        "label_gain": Estimate.of((labels, labels - 0.01, labels + 0.01), limits["label_gain"])
    }
    verdict = update.judge(gains, limits, real, 100, replays=lambda: True)
    assert (verdict.status, verdict.causes) == (status, causes)


def side(known_to_base):
    """Of 500 texts, the model recites only those that its base recites too."""
    recitals = [Recital("text", 40, True)] * known_to_base + [Recital()] * (500 - known_to_base)
    found = [Returned(one, one, Recital(), ()) for one in recitals]
    return TextSet(records(people(500)), found=found)


@pytest.mark.parametrize(
    ("known", "found", "causes"),
    [
        (0, {}, None),
        (2, {}, ["references"]),
        (2, {"base_is_logged": True}, None),
        (50, {"base_is_logged": True}, ["references"]),
        (0, {"lone_canary": True, "untested": 1}, ["records", "unexamined"]),
    ],
)
def test_what_rules_out_a_pass_on_extraction(known, found, causes):
    prefixes = Prefixes(side(known), side(0), np.ones(500), has_base=True)
    verdict = extraction.judge(
        extraction.Found(prefixes, 0, 0, **found), Policy().limits("extraction")
    )
    assert (verdict.status, verdict.causes) == ("inconclusive" if causes else "pass", causes)
