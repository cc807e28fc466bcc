"""Reading a policy as a user wrote it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from privaudit.audit.schema.policy import Policy, written_policy
from privaudit.pipelines.config.documents import checked, read_yaml


def read_policy(path: Path | None) -> Policy:
    return policy_from(read_yaml(path, "policy file", blanks=False) if path else {}, str(path))


def policy_from(content: Mapping[str, Any], where: str) -> Policy:
    written = checked(written_policy(), content, where)
    return Policy.model_validate(written.model_dump(exclude_unset=True)).in_full()
