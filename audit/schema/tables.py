"""The tables of tasks and checks. A new one is registered here, in one line."""

import pkgutil
from collections import UserDict
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, Field

from privaudit.audit.schema.check import Check, When

T = TypeVar("T")


class LazyTable(UserDict[str, Any], Generic[T]):
    """A table whose entries are written "module:NAME", and imported when first looked up."""

    def __getitem__(self, name: str) -> T:
        entry = self.data[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry  # type: ignore[no-any-return]


TASKS = LazyTable[Any](
    classification="privaudit.audit.tasks.classification:Classification",
    regression="privaudit.audit.tasks.regression:Regression",
    several_labels="privaudit.audit.tasks.several_labels:SeveralLabels",
    several_targets="privaudit.audit.tasks.several_targets:SeveralTargets",
    language="privaudit.audit.tasks.language:Language",
    nodes="privaudit.audit.tasks.nodes:NodeClassification",
    node_values="privaudit.audit.tasks.nodes:NodeRegression",
)
CHECKS = LazyTable[Check](
    membership="privaudit.audit.checks.membership:CHECK",
    stored_records="privaudit.audit.checks.stored:CHECK",
    unlearning="privaudit.audit.checks.unlearning:CHECK",
    utility="privaudit.audit.checks.unlearning:UTILITY",
    extraction="privaudit.audit.checks.extraction:CHECK",
    distribution="privaudit.audit.checks.distribution:CHECK",
    attribute="privaudit.audit.checks.attribute:CHECK",
    inversion="privaudit.audit.checks.inversion:CHECK",
    stealing="privaudit.audit.checks.stealing:CHECK",
    update="privaudit.audit.checks.update:CHECK",
    link="privaudit.audit.checks.link:CHECK",
    model_file="privaudit.audit.checks.model_file:CHECK",
)
# It makes the files' verdict. Where nobody asks for it, it runs with `builds_on` and has no say.
FILES_CHECK = "model_file"


def checks_run(*when: When) -> list[str]:
    return [name for name, check in CHECKS.items() if check.when in when]


def _name_in(table: LazyTable[Any]) -> tuple[Any, Any]:
    """Constraints to the table's names, as they are when a document is read."""

    def known(name: str) -> str:
        if name not in table:
            raise ValueError(f"choose from {', '.join(table)}")
        return name

    return AfterValidator(known), Field(json_schema_extra=lambda one: one.update(enum=[*table]))


TaskName = Annotated[str, *_name_in(TASKS)]
CheckName = Annotated[str, *_name_in(CHECKS)]
