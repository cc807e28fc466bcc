"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config import limits
from privaudit.pipelines.data.readers.stray_rows import stray_rows

SEPARATORS = ",;\t|"
LINES_TO_LOOK_AT = 100
WITH_COMMA = r"\s*[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?\s*"
WITH_THOUSANDS = r"\s*[-+]?(\d{1,3}|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?\s*"
WITH_POINTS = r"[-+]?(0|[1-9]\d{0,2}(\.\d{3})*)"
SPACES_IN_NUMBER = r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(?!\d))"


def plain_name(name: object) -> str:
    """A column's name without what spreadsheets and LightGBM change about it."""
    return re.sub(r"[\s_]+", "_", str(name).strip()).casefold()


def read_delimited(
    text: str,
    path: Path,
    verbatim: Collection[str],
    text_features: Collection[str],
    wanted: Collection[str],
    separators: str = SEPARATORS,
) -> pd.DataFrame:
    """Parse a table. Columns in `verbatim` stay as typed: 00123 is not 123, and NA not empty.

    Other cells are read as pandas reads them, since that is what the model was trained on.
    """
    separator, skipped, header = _layout(text, {*map(plain_name, verbatim)}, path, separators)
    if len(header) > limits.MOST_COLUMNS:
        raise InputError(f"{path} has over {limits.MOST_COLUMNS:,} columns. Save it as .npz.")
    names = Counter(name for name in header if name.strip())
    if repeated := [name for name, times in names.items() if times > 1]:
        raise InputError(
            f"{path} has two columns called {repeated[0]!r}. Rename or remove one, or, if its "
            "first row is a record, give it a header."
        )
    padded = len(header) > 1 and header[1].startswith(" ") and header[1] not in wanted
    keep, texts = ({plain_name(name) for name in some} for some in (verbatim, text_features))
    texts -= keep

    def places(names: Collection[str]) -> list[int]:
        return [place for place, name in enumerate(header) if plain_name(name) in names]

    def read(body: str, **options: Any) -> pd.DataFrame:
        options |= {"sep": separator, "index_col": False, "skipinitialspace": padded}
        return pd.DataFrame(pd.read_csv(io.StringIO(body), **options))

    def parse(body: str) -> pd.DataFrame:
        table = read(body, dtype=dict.fromkeys(places(texts), str), low_memory=False)
        if kept := places(keep):
            for name, cells in read(body, usecols=kept, dtype=str, keep_default_na=False).items():
                table[name] = cells.where(cells.str.strip() != "")
        return table

    def numbers(column: pd.Series) -> pd.Series:
        with suppress(InputError):  # an ambiguous column is named further on
            return as_numbers(column, "", separator == ";")
        return column

    body = _without_empty_rows(text.split("\n", skipped)[-1], separator)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = parse(body)
            if stray := stray_rows(table, header, numbers, path):  # they have spoiled the types
                rest = read(body, dtype=str, keep_default_na=False).drop(index=stray)
                table = parse(body := rest.to_csv(sep=separator, index=False, lineterminator="\n"))
            if separator == ";":  # the mark of a locale in which 1.234 may be over a thousand
                _mend_thousands(table, read(body, dtype=str), path)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{path} has a row with more cells than its header, or an unclosed quote "
            f"({str(error).strip()}) Put quotes round cells that hold the separator."
        ) from error
    unnamed = [name for name, typed in zip(table.columns, header, strict=True) if not typed.strip()]
    # Nameless columns in front are the index that pandas writes, unless the model takes them.
    index = set(takewhile(unnamed.__contains__, table.columns)) - {*wanted, *verbatim}
    unused = [name for name in unnamed if name in index or table[name].isna().all()]
    table = table.drop(columns=unused)
    for name in table.columns:
        if plain_name(name) not in keep | texts:
            table[name] = as_numbers(table[name], f"{path}, column {name!r}", separator == ";")
    return table


def _without_empty_rows(text: str, separator: str) -> str:
    """Drop the rows of only spaces and separators, but no such line inside a quoted cell."""
    between = re.escape(separator)
    empty = rf"(?m:^[ {between}]+$\n?)"
    quoted = rf'(?<![^\n{between}]) *"[^"]*(?:""[^"]*)*"'
    return re.sub(f"{empty}|({quoted})", r"\1", text) if re.search(empty, text) else text


def _mend_thousands(table: pd.DataFrame, typed: pd.DataFrame, path: Path) -> None:
    cells = {name: typed[name].dropna().str.strip() for name in table.columns}
    fractions = table.select_dtypes("float").columns
    dotted = [name for name in fractions if cells[name].str.contains(".", regex=False).any()]
    unclear = [name for name in dotted if cells[name].str.fullmatch(WITH_POINTS).all()]
    if not unclear or len(unclear) < len(dotted):  # none, or another column shows decimal points
        return
    if not any(column.str.fullmatch(r"[-+]?[\d.]+,\d+").any() for column in cells.values()):
        raise InputError(
            f"{path}, column {unclear[0]!r}: a number such as 1.234 may have a decimal point or a "
            "thousands separator. Save the file with commas between cells and decimal points."
        )
    for name in unclear:
        table[name] = pd.to_numeric(typed[name].str.replace(".", ""))


def as_numbers(column: pd.Series, where: str, comma_is_decimal: bool = False) -> pd.Series:
    """The column as numbers if every cell is one, however it is written; else as it was."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    cells = pd.Series(column.dropna().unique(), dtype=object)
    if not cells.head(100).str.fullmatch(r"[-+\d\s.,'eE\u00a0\u202f\u2019]*").all():
        return column
    typed = cells.str.replace(SPACES_IN_NUMBER, "", regex=True).str.strip()
    filled = typed[typed != ""]
    decimal, thousands = (filled.str.fullmatch(form).all() for form in (WITH_COMMA, WITH_THOUSANDS))
    if filled.str.contains(",").any():
        if decimal and thousands and not comma_is_decimal:
            raise InputError(
                f"{where}: a number such as 1,234 may have a decimal comma or a thousands "
                "separator. Save the numbers with a decimal point and no thousands separator."
            )
        if decimal:
            typed = typed.str.replace(".", "").str.replace(",", ".")
        elif thousands:
            typed = typed.str.replace(",", "")
    numbers = pd.to_numeric(typed, errors="coerce")
    if numbers[filled.index].isna().any():
        return column
    return column.map(dict(zip(cells, numbers, strict=True)))


def _layout(text: str, names: set[str], path: Path, separators: str) -> tuple[str, int, list[str]]:
    """The separator that gives regular rows, the lines above the header, and the header."""
    lines = list(islice(io.StringIO(text[:2_000_000]), LINES_TO_LOOK_AT))
    layouts = []
    for separator in separators:
        reader, rows, line = csv.reader(lines, delimiter=separator), [], 0
        try:
            for row in reader:
                if any(cell.strip() for cell in row) and not row[0].lower().startswith("sep="):
                    rows.append((line, row))
                line = reader.line_num
        except csv.Error:
            continue
        if not rows:
            continue
        width, times = Counter(len(row) for _, row in rows).most_common(1)[0]
        fullest = max(_filled(row) for _, row in rows)
        # A title fills a cell or two, even when the spreadsheet pads it to the full width.
        enough = max(fullest - 1, min(fullest, 2))
        full = next((at, row) for at, row in rows if _filled(row) >= enough)
        regular = ((at, row) for at, row in rows if len(row) == width)
        named = ((at, row) for at, row in regular if names & set(map(plain_name, row)))
        line, header = min(full, next(named, full))
        rank = (width > 1, abs(len(header) - width) <= 1, -line, times, width)
        layouts.append((rank, separator, line, header))
    if not layouts:
        raise InputError(f"{path} holds no rows. Check that it is the right file.")
    return max(layouts, key=lambda layout: layout[0])[1:]


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
