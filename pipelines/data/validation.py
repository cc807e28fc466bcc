"""Data checks with Great Expectations. What is reported and logged never holds a cell's value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from privaudit.audit.compute.executor import Executor
from privaudit.audit.data.rules import Rule
from privaudit.audit.schema.errors import InputError, InvalidData
from privaudit.audit.tasks.task import Task
from privaudit.pipelines.data.columns import Layout
from privaudit.pipelines.data.expectations import LIBRARY, Checked, check
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.rules import rules_for

MOST_CELLS_SENT = 5_000_000  # copying more to a helper costs what importing the library does


@dataclass(frozen=True)
class Validation:
    outcomes: list[dict[str, Any]]
    problems: list[str]
    notes: list[str]
    concern: set[str] = field(default_factory=set)  # what the problems are about

    def to_log(self) -> dict[str, Any]:
        return {"schema": 1, "success": not self.problems, "expectations": self.outcomes}


class FailedValidation(InvalidData):
    def __init__(self, found: Validation) -> None:
        super().__init__(list(dict.fromkeys(found.problems)), found.to_log())
        self.concern = found.concern


def validate(
    files: Mapping[str, DataFile],
    layout: Layout,
    task: Task | None,
    *,
    training: bool = False,
    own_encoder: bool = False,
    executor: Executor | None = None,
) -> Validation:
    """Check every rule on every file, and raise InvalidData with all the problems at once."""
    ruled, refused = {}, {}
    for place, (role, file) in enumerate(files.items()):
        first = place == 0
        try:
            ruled[role] = rules_for(
                file, role, layout, task, training and first, own_encoder and first
            )
        except InputError as error:
            refused[role] = error.problems
    job = partial(check, list(ruled.values()))
    is_small = sum(table.size for table, _ in ruled.values()) <= MOST_CELLS_SENT
    results = executor.aside(job, LIBRARY)() if executor and is_small else job()

    found = Validation([], [], [], {"cells"} if refused else set())
    checked = dict(zip(ruled, results, strict=True))
    for role, file in files.items():
        found.problems.extend(refused.get(role, ()))
        if role in ruled:
            for rule, result in zip(ruled[role][1], checked[role], strict=True):
                _add(found, rule, result, role, file.name)
    if found.problems:
        raise FailedValidation(found)
    return found


def _add(found: Validation, rule: Rule, result: Checked, role: str, name: str) -> None:
    outcome = {"file": role, "about": rule.about, "expectation": rule.expectation}
    found.outcomes.append({**outcome, "success": result.success, "unexpected_rows": result.rows})
    if result.success:
        return
    problem = rule.problem.replace("{rows}", _rows(result))
    if rule.blocks:
        found.concern.add(rule.concern or rule.about)
        found.problems.append(f"{name}: {problem}")
    else:
        found.notes.append(f"{role.capitalize()}: {problem}")


def _rows(result: Checked) -> str:
    count = result.rows or 0
    listed = ", ".join(str(index + 1) for index in result.first[:3]) + (", …" if count > 3 else "")
    return f"data row {listed}" if count == 1 else f"{count:,} data rows ({listed})"
