"""What several checks need of a model and its records."""

from privaudit.audit.schema.check import Need

PLAIN: Need = (
    lambda c: c.target.task.needs_labels and c.target.task.independent_records,
    "It does not apply to a language model or a graph model.",
)
CLASSIFIER: Need = (lambda c: c.target.task.classes, "It needs a classifier.")
NETWORK: Need = (lambda c: c.target.native.network, "It needs a single PyTorch network.")
OUTSIDERS: Need = (
    lambda c: len(c.non_members) >= 200,
    "It needs at least 200 records as --non-members.",
)
