"""Can someone who has the model's files tell who was in its training set?"""

from privaudit.audit.checks.membership import CHECK as MEMBERSHIP
from privaudit.audit.schema.check import AttackClass, Check

CHECK = Check(
    "Membership from the files",
    f"{__name__}.check:check_model_file",
    (
        (lambda c: c.has_inside, "It needs the model's files."),
        (lambda c: c.members, "It needs --members."),
    ),
    metrics=MEMBERSHIP.metrics,
    limits=MEMBERSHIP.limits,
    attack_class=AttackClass.MEMBERSHIP,
    builds_on="membership",
)
