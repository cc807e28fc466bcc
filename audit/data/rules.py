"""A rule that a data file must satisfy. Great Expectations checks it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
# Columns that we derive for the checks. No file has names like these.
LABEL, CLASS = "\0label", "\0class"


@dataclass(frozen=True)
class Rule:
    about: str
    expectation: str  # a class in great_expectations.expectations
    arguments: dict[str, Any]
    problem: str  # "{rows}" stands for the rows that break it
    blocks: bool = True
    concern: str = ""  # the kind of column, if `about` is its name


def all_numbers(about: str, column: object, problem: str) -> Rule:
    return Rule(
        about, "ExpectColumnValuesToMatchRegex", {"column": column, "regex": NUMBER}, problem
    )


def nearly_all_numbers(values: pd.Series) -> bool:
    codes, distinct = pd.factorize(values.dropna().to_numpy())
    return bool(
        len(codes) and 0.9 < pd.notna(pd.to_numeric(distinct, errors="coerce"))[codes].mean() < 1
    )
