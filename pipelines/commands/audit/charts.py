"""Drawing a report's charts in a helper, while the audit goes on."""

import uuid
from collections.abc import Callable, Iterable
from functools import partial

from privaudit.audit.compute.executor import Executor
from privaudit.audit.schema.exhibits import Exhibit, Table
from privaudit.reports.render import draw_chart


class Charts:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._begun: dict[str, Callable[[], str]] = {}
        self._prefix = uuid.uuid4().hex  # until a chart's place in the report is known

    def begin(self, exhibits: Iterable[Exhibit]) -> None:
        for exhibit in exhibits:
            if not isinstance(exhibit, Table):
                self._drawing(exhibit)

    def svg(self, exhibit: Exhibit, prefix: str) -> str:
        return self._drawing(exhibit)().replace(self._prefix, prefix)

    def _drawing(self, exhibit: Exhibit) -> Callable[[], str]:
        if (key := exhibit.model_dump_json()) not in self._begun:
            job = partial(draw_chart, exhibit, self._prefix)
            self._begun[key] = self._executor.aside(job, "matplotlib")
        return self._begun[key]
