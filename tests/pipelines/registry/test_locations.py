"""Locations in every spelling, and which files are a model's own."""

import pytest

from privaudit.pipelines.registry import locations
from privaudit.pipelines.registry.model_files import (
    may_be_alike,
    model_folders,
    own_files,
    sizes_of,
)

MODEL, RUN = "m-" + "a" * 32, "b" * 32


@pytest.mark.parametrize(
    "root",
    ["/srv/mlruns/1", r"C:\Users\ada\mlruns\1", r"\\server\share\1", "wasbs://box@account/1"],
)
def test_a_model_is_placed_within_its_experiment(root):
    slash = "\\" if "\\" in root else "/"
    location = slash.join([root, "models", MODEL, "artifacts"])
    assert locations.model_id(location) == MODEL
    assert locations.name_in(root, location) == f"models/{MODEL}/artifacts"
    assert locations.name_in(root, f"{root}0{slash}models") is None


def test_an_azure_address_keeps_its_container():
    address = "abfss://box@account.dfs.core.windows.net/1"
    assert locations.plain(f"{address}/") == address


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        (f"s3://bucket/1/{RUN}/artifacts", f"mlflow-artifacts:/1/{RUN}/artifacts/model", True),
        (f"s3://bucket/1/{RUN}/artifacts/a", f"mlflow-artifacts:/1/{RUN}/artifacts/b", False),
        ("/models/income", "/models/income/inner", True),
        ("/models/income", "/models/income-2", False),
    ],
)
def test_one_place_is_known_under_two_addresses(one, other, overlap):
    assert locations.may_overlap(one, other) is locations.may_overlap(other, one) is overlap


def test_a_model_owns_what_it_names_in_a_shared_folder_and_all_but_other_models_in_its_own(
    tmp_path,
):
    (mlmodel := tmp_path / "MLmodel").write_text(
        "artifact_path: notes\nflavors:\n  python_function:\n    python_model: wrapper.pkl\n"
        "    config: {file: data.csv}\n    artifacts: {part: {path: artifacts/part, uri: data.csv}}"
    )
    named = ["MLmodel", "conda.yaml", "wrapper.pkl", "artifacts/part/MLmodel"]
    loose, other = ["data.csv", "notes/a.txt", "artifacts/plot.png"], ["rival/MLmodel", "rival/w"]
    files = dict.fromkeys([*named, *loose, *other], 1)
    assert list(own_files(files, lambda: mlmodel, shared=True)) == named
    assert list(own_files(files, lambda: mlmodel, shared=False)) == [*named, *loose]


@pytest.mark.parametrize("flavor", ["sklearn", "transformers"])
def test_a_users_file_is_not_the_models_for_a_name_that_mlflow_also_uses(tmp_path, flavor):
    (mlmodel := tmp_path / "MLmodel").write_text(f"flavors: {{{flavor}: {{data: w}}}}")
    own = ["MLmodel", "w", "metadata/MLmodel", "metadata/conda.yaml"]
    either = ["model_card.md", "components/tokenizer.json"]
    files = dict.fromkeys([*own, *either, "metadata/approval.json"], 1)
    found = list(own_files(files, lambda: mlmodel, shared=True))
    assert found == own + either * (flavor == "transformers")
    assert model_folders({f"model/{name}": 1 for name in files}) == ["model"]


def test_only_models_of_a_similar_size_are_compared():
    original = sizes_of({"MLmodel": 500, "model.pkl": 10_000})
    assert may_be_alike(original, sizes_of({"model.pkl": 10_400, "train.csv": 10**7}))
    assert not may_be_alike(original, sizes_of({"MLmodel": 500, "model.pkl": 10**6}))
    assert not may_be_alike(original, sizes_of({"model.safetensors": 10**9, "config.json": 10_000}))
