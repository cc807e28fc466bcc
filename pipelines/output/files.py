"""A result as files."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from privaudit.audit.schema.errors import InputError, is_disk_full
from privaudit.audit.schema.result import Result
from privaudit.audit.schema.scan import ScanRow
from privaudit.pipelines.data.readers.results import REPORT, RESULT
from privaudit.reports.render import Draw, draw_chart, render


def write_report(result: Result, folder: Path, svg: Draw = draw_chart) -> Path:
    return _write(folder / REPORT, render(result, svg))


def write_pdf(result: Result, folder: Path) -> Path:
    from privaudit.reports.pdf import as_pdf

    (path := (folder / REPORT).with_suffix(".pdf")).write_bytes(as_pdf(render(result)))
    return path


def write_files(result: Result, folder: Path, svg: Draw = draw_chart) -> Path:
    """Write the result and its report, and return the report's path."""
    _write(folder / RESULT, result.to_json())
    return write_report(result, folder, svg)


def write_for_ci(rows: Sequence[ScanRow], summary: Path | None, junit: Path | None) -> None:
    from privaudit.reports import ci

    for path, as_text in ((summary, ci.markdown), (junit, ci.junit)):
        if path is not None:
            _write(output_folder(path.parent) / path.name, as_text(rows))


def _write(path: Path, text: str) -> Path:
    try:
        path.write_text(text, encoding="utf-8")
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Give another --out."
        ) from error
    return path


def output_folder(path: Path) -> Path:
    """Make the folder before the work starts, so that a bad path does not cost an audit."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"Nothing can be written to {path} ({error.strerror}). Give another --out."
        ) from error
    return path
