"""A report as PDF, for those who file it. It needs the extra `pdf`."""

import logging
from types import ModuleType

from privaudit.audit.schema.errors import InputError


def check_pdf() -> ModuleType:
    try:
        import weasyprint
    except (ImportError, OSError) as error:  # it also needs the system's Pango
        raise InputError(
            "--pdf needs WeasyPrint and Pango. Install privaudit with the extra [pdf], or print "
            "the HTML report from a browser."
        ) from error
    logging.getLogger("weasyprint").setLevel(logging.ERROR)
    return weasyprint  # type: ignore[no-any-return]


def as_pdf(page: str) -> bytes:
    return bytes(check_pdf().HTML(string=page).write_pdf())
