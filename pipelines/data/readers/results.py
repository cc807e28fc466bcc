"""Reading a stored result."""

from pathlib import Path

from pydantic import ValidationError

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.result import Result
from privaudit.pipelines.config import limits
from privaudit.pipelines.config.documents import existing

RESULT, REPORT = "result.json", "report.html"


def read_result(path: Path) -> Result:
    limits.check_size(existing(path, "result file").stat().st_size, limits.RESULT, str(path))
    try:
        return Result.model_validate_json(path.read_bytes())
    except (ValidationError, IsADirectoryError) as error:
        cause = "a folder"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        raise InputError(
            f"{path} is not a result that this release can read ({cause}). Give the {RESULT} of "
            "an audit, or upgrade privaudit."
        ) from error
