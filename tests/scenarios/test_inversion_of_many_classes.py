"""Inversion passes no class that it did not rebuild, or that its judge cannot recognise."""

from dataclasses import replace

import numpy as np

from privaudit.audit.checks.inversion.check import check_inversion
from privaudit.audit.data.records import Records
from privaudit.audit.schema.policy import Policy
from tests.audit.checks.test_networks import Prototypes
from tests.support.samples import context


def test_every_class_is_rebuilt_also_beyond_the_first_hundred():
    pictures = np.random.default_rng(0).random((400, 1, 8, 8), dtype=np.float32)
    members = Records(pictures[:120], np.arange(120))
    others = Records(pictures[120:], np.arange(280) % 10)
    given = context(Prototypes(pictures[:120]), members, others)
    finding = check_inversion(given).finding
    assert (finding.status, finding.facts["classes_rebuilt"]) == ("fail", 120)
    assert finding.metrics["copied_records"].value > 100

    limits = {"copied_records": None, "recognised_rate": 0.2}
    finding = check_inversion(replace(given, policy=Policy(inversion=limits))).finding
    assert (finding.status, finding.causes) == ("inconclusive", ["records"])  # its judge is blind
    off = Policy(inversion={"copied_records": None, "recognised_rate": None})
    assert check_inversion(replace(given, policy=off)).finding.status == "info"
