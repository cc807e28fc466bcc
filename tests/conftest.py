import os
import random
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest
from hypothesis import settings

# Test processes run side by side, so each keeps to one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def seed_libraries():
    """A model that is given no seed draws from these, so every run trains the same one."""
    import numpy as np

    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


def pytest_collectstart():
    seed_libraries()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    seed_libraries()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    seed_libraries()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_database):
    """An empty folder with a registry and a private store of its own, as the working folder."""
    with workspace_in(tmp_path_factory.mktemp("workspace"), empty_database) as made:
        yield made


@pytest.fixture
def own_workspace(tmp_path, empty_database):
    """For one test alone, since an erasure concerns the whole registry."""
    with workspace_in(tmp_path, empty_database) as made:
        yield made


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    import mlflow

    path = tmp_path_factory.mktemp("database") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{path}", f"sqlite:///{path}").search_registered_models()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM experiments")  # the default one names this folder
    return path


@contextmanager
def workspace_in(folder, database):
    from tests.support.sandbox import Sandbox

    shutil.copyfile(database, folder / "mlflow.db")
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
        yield Sandbox(folder)
