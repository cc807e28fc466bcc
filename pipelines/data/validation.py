"""Data checks with Great Expectations. What is reported and logged never holds a cell's value."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from privaudit.audit.schema.errors import InputError, InvalidData
from privaudit.audit.tasks.task import Task
from privaudit.pipelines.data.columns import Layout
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.rules import rules_for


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
) -> Validation:
    """Check every rule on every file, and raise InvalidData with all the problems at once."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("files").add_dataframe_asset("records")
    definition = asset.add_batch_definition_whole_dataframe("all")

    found = Validation([], [], [])
    for place, (role, file) in enumerate(files.items()):
        first = place == 0
        try:
            table, rules = rules_for(
                file, role, layout, task, training and first, own_encoder and first
            )
        except InputError as error:
            found.problems.extend(error.problems)
            found.concern.add("cells")
            continue
        suite = gx.ExpectationSuite(
            name=role,
            expectations=[
                getattr(gx.expectations, rule.expectation)(**rule.arguments, meta={"rule": number})
                for number, rule in enumerate(rules)
            ],
        )
        checked = definition.get_batch({"dataframe": table}).validate(
            suite, result_format="SUMMARY"
        )
        results = {result.expectation_config.meta["rule"]: result for result in checked.results}  # type: ignore[union-attr]
        for number, result in sorted(results.items()):
            rule, count = rules[number], result.result.get("unexpected_count")
            outcome = {"file": role, "about": rule.about, "expectation": rule.expectation}
            found.outcomes.append(
                {**outcome, "success": bool(result.success), "unexpected_rows": count}
            )
            if not result.success:
                found.concern.update([rule.concern or rule.about] if rule.blocks else [])
                problem = rule.problem.replace("{rows}", _rows(result.result))
                (found.problems if rule.blocks else found.notes).append(
                    f"{file.name if rule.blocks else role.capitalize()}: {problem}"
                )
    if found.problems:
        raise FailedValidation(found)
    return found


def _rows(result: Mapping[str, Any]) -> str:
    count = result.get("unexpected_count") or 0
    first = result.get("partial_unexpected_index_list") or []
    listed = ", ".join(str(index + 1) for index in first[:3]) + (", …" if count > 3 else "")
    return f"data row {listed}" if count == 1 else f"{count:,} data rows ({listed})"
