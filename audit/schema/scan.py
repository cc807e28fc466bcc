"""The outcome of a scan: where each version of a registry stands."""

from datetime import date, datetime
from typing import Literal, Self

from pydantic import Field

from privaudit.audit.schema.part import Part
from privaudit.audit.schema.result import WORST_FIRST, Estimate, Result, Status, Verdict
from privaudit.audit.schema.settings import Release
from privaudit.audit.schema.tables import FILES_CHECK, CheckName


class FindingSummary(Part):
    """A finding in brief."""

    check: CheckName
    title: str
    status: Status
    reason: str
    optional: bool = False
    advisory: bool = False
    metrics: dict[str, Estimate] = {}


class ScanRow(Part):
    name: str
    version: str | None = None
    status: Status  # a verdict; "not_tested" if it was not audited, and "error" if that broke
    reason: str
    # As in a result.
    decided_by: Release | None = None
    answers_verdict: Verdict | None = None
    files_verdict: Verdict | None = None
    aliases: list[str] = []
    run_id: str | None = None
    audited: datetime | None = None
    is_new: bool = False
    report: str | None = None  # from the folder of the index
    lines: list[FindingSummary] = []

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(
            name=result.model.name,
            version=result.model.version,
            status="error" if result.broke and result.verdict != "fail" else result.verdict,
            reason=result.decisive.reason,
            decided_by=result.decided_by,
            answers_verdict=result.answers_verdict,
            files_verdict=result.files_verdict,
            run_id=result.run_id,
            audited=result.created,
            lines=[
                FindingSummary(
                    optional=bool(one.optional),
                    advisory=bool(one.advisory),
                    **one.model_dump(include={"check", "title", "status", "reason", "metrics"}),
                )
                for one in result.findings
            ],
        )

    def releasing(self, release: Release) -> Self:
        """The row as it would be if that verdict, which it must have, had decided its audit."""
        if release == self.decided_by or (verdict := self.verdicts[release]) is None:
            return self
        lines = [
            one.model_copy(update={"advisory": one.check == FILES_CHECK and release == "answers"})
            for one in self.lines
        ]
        counted = [one for one in lines if not (one.optional or one.advisory)]
        worst = min(counted, key=lambda o: (WORST_FIRST.index(o.status), o.check != FILES_CHECK))
        status = "error" if worst.status == "error" else verdict
        changes = {"status": status, "reason": worst.reason, "decided_by": release, "lines": lines}
        return self.model_copy(update=changes)

    @property
    def verdicts(self) -> dict[Release, Verdict | None]:
        return {"answers": self.answers_verdict, "files": self.files_verdict}

    @property
    def auc(self) -> Estimate | None:
        """The AUC of membership, the one figure that every kind of model has."""
        return next(
            (one.metrics.get("auc") for one in self.lines if one.check == "membership"), None
        )


class OpenCase(Part):
    reference: str
    due: date
    days_left: int | None
    copies: int
    versions: list[str]  # that were trained on its people


class Scan(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    created: datetime
    rows: list[ScanRow]
    cases: list[OpenCase] = []
    notes: list[str] = []

    @property
    def status(self) -> Status:
        return min((row.status for row in self.rows), key=WORST_FIRST.index)

    @property
    def models(self) -> dict[str, list[ScanRow]]:
        found: dict[str, list[ScanRow]] = {}
        for row in self.rows:
            found.setdefault(row.name, []).append(row)
        return found
