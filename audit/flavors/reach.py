"""The fitted parts of a model, each beside the records as they reach it."""

from dataclasses import dataclass

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import flavor_of
from privaudit.audit.readings.reading import Candidates, Reading, UnreadableError
from privaudit.audit.tasks.predictor import Predictor


@dataclass(frozen=True)
class Reached:
    readings: list[Reading]  # each has a row for every record
    unread: list[str]  # noun phrases for the parts that have none


def reach(target: Predictor, records: Records) -> Reached:
    task, native = target.task, target.native
    targets = task.targets(records.labels)
    candidates = Candidates(records.inputs, targets, records.weights, len(task.classes))
    try:
        return Reached([flavor_of(native).read(native, candidates)], [])
    except UnreadableError as part:
        return Reached([], [str(part)])
