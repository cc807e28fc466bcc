"""What a command that ends in a verdict hands back."""

from dataclasses import dataclass, field
from pathlib import Path

from privaudit.audit.schema.result import Result


@dataclass(frozen=True)
class Audited:
    result: Result
    report: Path
    private_files: list[Path]
    texts: dict[str, list[str]] = field(default_factory=dict)  # extracted, if they are to be shown
