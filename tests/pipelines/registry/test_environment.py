"""Models that were saved under other libraries, or on another device."""

import platform
import zipfile
from functools import partial
from importlib.metadata import version

import joblib
import mlflow
import numpy as np
import pytest
import sklearn.base
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.registry.environment import doubt_about, pickled_releases
from privaudit.pipelines.registry.loading import load
from privaudit.pipelines.registry.specification import specification_of
from tests.support.samples import blobs

HERE = version("scikit-learn")
PATCH = f"{HERE.rpartition('.')[0]}.99"


def saved(folder, requirements=(), edit=("", ""), model=None):
    model = model or LogisticRegression().fit(*blobs(50))
    mlflow.sklearn.save_model(
        model, folder, serialization_format="cloudpickle", pip_requirements=[]
    )
    (folder / "requirements.txt").write_text("\n".join(requirements))
    (folder / "MLmodel").write_text((folder / "MLmodel").read_text().replace(*edit))
    return folder


@pytest.mark.parametrize(
    ("requirements", "edit", "named"),
    [
        ([], (HERE, "1.5.2"), f"scikit-learn 1.5.2 (here {HERE})"),
        (["Scikit_Learn==1.5.2  # as trained"], ("", ""), f"scikit-learn 1.5.2 (here {HERE})"),
        (["scikit-learn>=1.0,<1.6"], ("", ""), f"scikit-learn <1.6 (here {HERE})"),
        (["pandas==1.5.3"], ("", ""), f"pandas 1.5.3 (here {version('pandas')})"),
        (["wheels/pandas-1.5.3-cp311-cp311-linux_x86_64.whl"], ("", ""), "pandas 1.5.3 (here"),
    ],
)
def test_another_release_of_a_library_that_it_uses_is_a_doubt(tmp_path, requirements, edit, named):
    doubt = doubt_about(load(saved(tmp_path, requirements, edit), "cpu").differences)
    assert (doubt.cause, named in doubt.reason) == ("environment", True)


def test_the_release_in_the_pickle_counts_whatever_was_logged(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.5.2")
        saved(tmp_path)
    assert list(map(str, load(tmp_path, "cpu").differences)) == [
        f"scikit-learn 1.5.2 (here {HERE})"
    ]


@pytest.mark.parametrize("suffix", ["pkl", "joblib", "skops"])
def test_the_release_in_a_pickle_is_read_without_loading_it(tmp_path, suffix):
    dump = {"pkl": partial(joblib.dump, protocol=2), "joblib": joblib.dump, "skops": skops.io.dump}
    dump[suffix](LogisticRegression(), tmp_path / f"model.{suffix}")
    (tmp_path / "steps.py").write_text("_sklearn_version = '0.24.2'")
    assert pickled_releases(tmp_path) == {HERE}


def test_a_patch_release_is_named_and_it_and_unused_libraries_are_no_doubt(tmp_path):
    unused = ["torch==1.13.1+cpu", "xgboost==1.7.0", "mlflow==2.9.2", "requests==1.0", "absent==1"]
    others = ["-i https://example.org/simple", "pandas==1.0; python_version < '3'", "scipy"]
    found = load(saved(tmp_path, [*unused, *others], (HERE, PATCH)), "cpu").differences
    assert ([one.logged for one in found], doubt_about(found)) == ([PATCH], None)


def test_a_library_inside_a_pipeline_counts(tmp_path):
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=1).fit(*blobs(50))
    found = load(saved(tmp_path, ["xgboost==1.7.0"], model=model), "cpu").differences
    assert "xgboost 1.7.0" in doubt_about(found).reason


def test_another_python_counts_only_for_pickled_bytecode(tmp_path):
    edit, model = (platform.python_version(), "3.8.10"), LogisticRegression().fit(*blobs(50))
    assert not load(saved(tmp_path / "plain", edit=edit, model=model), "cpu").differences
    model.step_ = FunctionTransformer(lambda x: x)
    found = load(saved(tmp_path / "code", edit=edit, model=model), "cpu").differences
    assert "Python 3.8.10" in doubt_about(found).reason


@pytest.mark.parametrize(
    ("module", "edit", "cause"),
    [
        ("_gone", (HERE, "1.5.2"), rf"scikit-learn 1.5.2 \(here {HERE}\).*log the model again"),
        ("sklearn.ensemble._gb_losses", ("", ""), "another release of sklearn"),
        ("house_steps", ("", ""), "'house_steps', which cannot be imported. Install it"),
    ],
)
def test_a_model_that_does_not_load_gets_the_true_remedy(tmp_path, module, edit, cause):
    (saved(tmp_path, edit=edit) / "model.pkl").write_bytes(f"c{module}\nLoss\n.".encode())
    with pytest.raises(InputError, match=cause):
        load(tmp_path, "cpu")


def test_a_torch_pickle_from_a_gpu_loads_on_a_cpu(tmp_path):
    import torch

    module = torch.nn.Linear(8, 2)
    mlflow.pytorch.save_model(module, tmp_path, serialization_format="pickle", pip_requirements=[])
    with zipfile.ZipFile(path := tmp_path / "data/model.pth") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    [name] = [name for name in parts if name.endswith("data.pkl")]
    on_gpu = parts[name].replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:7")  # each tensor's device
    assert on_gpu != parts[name]
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in (parts | {name: on_gpu}).items():
            archive.writestr(each, content)
    x = blobs(5)[0]
    assert np.allclose(load(tmp_path, "cpu").native.call(x), module(torch.tensor(x)).detach())


def test_a_library_that_is_missing_here_counts_if_the_model_imports_it(tmp_path):
    def step(x):
        import absent

        return absent.clean(x)

    model = LogisticRegression().fit(*blobs(50))
    model.step_ = step
    found = load(saved(tmp_path, ["absent==1.2", "unused==3"], model=model), "cpu").differences
    assert list(map(str, found)) == ["absent 1.2 (here not installed)"]


@pytest.mark.parametrize(
    ("requirements", "pinned"),
    [
        (
            ["mlflow"],
            ["scikit-learn==1.2.2", "numpy<2", "pandas<3", f"mlflow=={version('mlflow')}"],
        ),
        (
            ["scikit_learn>=1", "pandas==2.1.4", "mlflow==2.9.2"],
            ["scikit_learn==1.2.2", "numpy<2", "setuptools<81"],
        ),
        (["scikit-learn==1.6.1", "mlflow==3.1.0"], []),
    ],
)
def test_what_the_requirements_leave_open_is_settled(tmp_path, monkeypatch, requirements, pinned):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.2")
        saved(tmp_path, requirements, (f"sklearn_version: {HERE}", ""))  # only its pickle tells
    model = mlflow.models.Model.load(tmp_path)
    wanted = specification_of(tmp_path, model, pickled_releases(tmp_path))
    assert [one for one in (*wanted.pins, *wanted.hints) if {*"<="} & {*one}] == pinned
