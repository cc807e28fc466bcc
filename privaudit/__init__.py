"""What does a model give away about its training data?

`audit`, `pipelines` and `reports` here are links to the folders of those names at the top of the
repository. Users have their own packages called that, so only `privaudit` is installed.
"""

import os
from typing import TYPE_CHECKING, Any

from privaudit.audit import __version__ as __version__

__all__ = ["Audit", "InputError", "audit_model"]

# Before these libraries are imported, and never against the user's own choice.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")

if TYPE_CHECKING:
    from privaudit.audit.schema.errors import InputError
    from privaudit.pipelines.commands.api import Audit, audit_model


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from privaudit.pipelines.commands import api  # late, so that the command starts quickly

    return getattr(api, name)
