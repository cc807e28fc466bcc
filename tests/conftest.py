import os

import pytest
from hypothesis import settings

# Test processes run side by side, so each keeps to one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """An empty folder with a registry and a private store of its own, as the working folder."""
    from tests.workspace import Workspace

    folder = tmp_path_factory.mktemp("workspace")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if (
                name.startswith(("MLFLOW_", "PRIVAUDIT_"))
                and "LOGGING" not in name
                and "TELEMETRY" not in name
            ):
                patch.delenv(name)
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("PRIVAUDIT_HOME", str(folder / "home"))
        yield Workspace(folder)
