"""How many members the model is all but certain of."""

import numpy as np

from privaudit.audit.inference.needs import CLASSIFIER
from privaudit.audit.inference.outcome import finding_of
from privaudit.audit.schema.check import AttackClass, Check, Limit, Metric
from privaudit.audit.schema.result import Estimate
from privaudit.audit.stats.intervals import proportion


def check_certainty(context):
    members = context.members
    sure = np.exp(context.target(members.inputs)).max(axis=1) > 0.99
    limit = context.policy.limit("certainty", "sure_rate")
    rate = Estimate.of(proportion(sure, members.person_numbers), limit)
    reason = f"The model is sure of {sure.sum():,} members."
    return finding_of("certainty", status=rate.status, reason=reason, metrics={"sure_rate": rate})


CHECK = Check(
    "Certainty",
    check_certainty,
    needs=(CLASSIFIER,),
    metrics={"sure_rate": Metric("Members that it is sure of")},
    limits={"sure_rate": Limit(0.25)},
    attack_class=AttackClass.MEMBERSHIP,
)
