"""Inferring the training set's class shares."""

from privaudit.audit.inference.needs import CLASSIFIER, OUTSIDERS, PLAIN
from privaudit.audit.schema.check import Check, Metric, Unit

CHECK = Check(
    "Class shares of the training set",
    f"{__name__}.check:check_distribution",
    (PLAIN, CLASSIFIER, OUTSIDERS),
    metrics={
        "total_variation": Metric("Error of the inferred shares", Unit.SCORE),
        "total_variation_of_uniform": Metric("Error of guessing equal shares", Unit.SCORE),
        "total_variation_of_population": Metric(
            "Error of guessing the non-members' shares", Unit.SCORE
        ),
    },
)
