"""Stealing the edges of a graph from a node classifier."""

from privaudit.audit.schema.check import AttackClass, Check, Limit, Metric, Unit, When

CHECK = Check(
    "Link stealing",
    f"{__name__}.check:check_link",
    ((lambda c: "link" in c.target.task.checks, "It needs a graph model."),),
    metrics={
        "auc_without_model": Metric("AUC without the model", Unit.SCORE),
        "auc_on_same_class": Metric("AUC on pairs of one class", Unit.SCORE),
        "auc_gain": Metric("The most that the model adds", Unit.SCORE),
    },
    limits={"auc_gain": Limit(0.02)},
    attack_class=AttackClass.MEMBERSHIP,
    when=When.BY_TASK,
)
