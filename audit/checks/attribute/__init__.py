"""Inferring a sensitive column."""

from privaudit.audit.inference.needs import OUTSIDERS, PLAIN
from privaudit.audit.schema.check import AttackClass, Check, Limit, Metric, Need

SENSITIVE: Need = (lambda c: c.members.groups, "It needs the column to infer, as --sensitive.")
CHECK = Check(
    "Attribute inference",
    f"{__name__}.check:check_attribute",
    (PLAIN, SENSITIVE, OUTSIDERS),
    metrics={
        "gain": Metric("Gain on members"),
        "balanced_accuracy_on_members": Metric("Inferred right, of members"),
        "balanced_accuracy_on_non_members": Metric("Inferred right, of non-members"),
        "balanced_accuracy_without_model": Metric("Inferred right without the model"),
        "balanced_accuracy_from_model_alone": Metric(
            "Inferred right from its output and the label alone"
        ),
    },
    limits={"gain": Limit(0.02)},
    attack_class=AttackClass.ATTRIBUTE,
)
