"""Can someone who queries the model tell who was in its training set?"""

from privaudit.audit.schema.check import AttackClass, Check, Limit, Metric, Need, Unit, When

BOTH_SETS: Need = (
    lambda c: c.target.task.needs_members or (c.members and c.non_members),
    "It needs --members and --non-members.",
)
CHECK = Check(
    "Membership inference",
    f"{__name__}.check:check_membership",
    (BOTH_SETS,),
    metrics={
        "auc": Metric("AUC", Unit.SCORE),
        "tpr_at_fpr_0.01": Metric("Found at 1% false alarms"),
        "tpr_at_fpr_0.001": Metric("Found at 0.1% false alarms"),
        "group_auc": Metric("AUC in the most exposed group", Unit.SCORE),
        "auc_in_references": Metric("AUC in the references", Unit.SCORE),
        "threshold_tpr": Metric("Found"),
        "threshold_fpr": Metric("False alarms"),
        "threshold_precision": Metric("Precision"),
        "threshold_balanced_accuracy": Metric("Balanced accuracy"),
    },
    limits={
        "auc": Limit(0.60, above=0.5, doubtful_from=None),
        "tpr_at_fpr_0.01": Limit(0.03, above=0.01, doubtful_from=0.5),
        "tpr_at_fpr_0.001": Limit(0.01, above=0.001, doubtful_from=0.5),
        "group_auc": Limit(0.70, above=0.5, doubtful_from=None),
    },
    attack_class=AttackClass.MEMBERSHIP,
    when=When.BY_DEFAULT,
)
