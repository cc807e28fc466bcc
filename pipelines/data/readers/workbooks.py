"""An Excel workbook as the text of a CSV file, so that both are read by the same rules."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config import limits
from privaudit.pipelines.data.readers.delimited import LINES_TO_LOOK_AT, plain_name


def rows_of(path: Path, columns: Collection[str], where: str) -> list[list[str]]:
    """The rows of the one sheet with content, or else of the one that has those columns."""
    import openpyxl

    try:
        limits.check_unpacked(path, limits.SHEET)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            values, formulas = (
                openpyxl.load_workbook(file, read_only=True, data_only=only)
                for only in (True, False)
            )
            sheet = _sheet(values, {plain_name(name) for name in columns}, where)
            (typed := formulas[sheet.title]).reset_dimensions()
            return [
                [_text(cell, formula, where) for cell, formula in zip(*pair, strict=True)]
                for pair in zip(sheet.iter_rows(), typed.iter_rows(), strict=True)
            ]
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError, OSError) as error:
        raise InputError(
            f"{where} cannot be read as a workbook. Save it as .xlsx, without a password."
        ) from error


def sheets_in(stream: IO[bytes]) -> Iterator[list[list[str]]]:
    """The rows of every sheet, hidden ones too."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()
        yield [[_text(cell, cell, "") for cell in row] for row in sheet.iter_rows()]


def as_csv(rows: list[list[str]]) -> str:
    rows = [row for row in rows if any(row)]
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _sheet(workbook: Any, columns: set[str], where: str) -> Any:
    filled = {}
    for sheet in (one for one in workbook.worksheets if one.sheet_state == "visible"):
        sheet.reset_dimensions()  # some programs write them wrong, which would cut the rows short
        rows = islice(sheet.iter_rows(values_only=True), LINES_TO_LOOK_AT)
        if cells := {plain_name(cell) for row in rows for cell in row if cell is not None}:
            filled[sheet] = cells
    chosen = [sheet for sheet, cells in filled.items() if len(filled) == 1 or columns <= cells]
    if len(chosen) != 1:
        raise InputError(
            f"{where} has {len(chosen) or len(filled)} sheets that may hold the records. Keep one."
        )
    return chosen[0]


def _text(cell: Any, formula: Any, where: str) -> str:
    value = cell.value
    if value is None and formula.data_type == "f" and cell.data_type == "n":
        raise InputError(
            f"{where}: the formula in {formula.coordinate} was never calculated. Open the file in "
            "a spreadsheet, and save it."
        )
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # an id such as 00123, as it is shown
    return "" if value is None else str(value)
