"""What counts as personal data in a text, besides the kinds that are always looked for."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from privaudit.audit.schema.options import as_name, listed
from privaudit.audit.schema.part import Part


def _codes(typed: Any) -> Any:
    """Language codes without a country, as de for de-DE. YAML reads Norwegian's as false."""
    given = typed if isinstance(typed, list) else [typed]
    names = listed(["no" if one is False else str(one) for one in given])
    return list(dict.fromkeys(as_name(name).partition("_")[0] for name in names))


def _compiling(patterns: dict[str, str]) -> dict[str, str]:
    for name, pattern in patterns.items():
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{name} is no regular expression ({error.msg})") from None
    return patterns


Languages = Annotated[list[str], BeforeValidator(_codes, str | list[str])]
Patterns = Annotated[dict[str, str], AfterValidator(_compiling)]


class PersonalData(Part):
    languages: Languages | None = None
    patterns: Patterns | None = None  # a regular expression for each name
