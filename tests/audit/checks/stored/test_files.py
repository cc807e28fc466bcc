"""Records in the files that ship with a model, in every format, and files that cannot be read."""

import base64
import bz2
import gzip
import io
import json
import os
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from privaudit.audit.checks.stored.needles import Needles
from privaudit.audit.data.pieces import Holder, Obstacle, Place, Unread
from privaudit.audit.data.records import Records
from privaudit.pipelines.config import limits
from privaudit.pipelines.data.contents.reader import contents_of, contents_of_bytes
from tests.support.customers import (
    COUNT,
    EVERYONE,
    FEATURES,
    MEMBERS,
    NUMBERS,
    OTHERS,
    customers,
    finding,
    fitted,
    outcome,
)

LINE, NOISE = fitted(), np.random.default_rng(0).bytes(20_000)
STRANGERS = customers(COUNT, seed=1).assign(id="nobody", name="", email="")


def numbers(table, dtype=float):
    return np.ascontiguousarray(table[NUMBERS].to_numpy(dtype=dtype))


def sqlite(table, path):
    with closing(sqlite3.connect(path)) as database:
        table.to_sql("people", database)


def nested(table, path):
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/b.csv.bz2", bz2.compress(table.to_csv().encode()))
    with tarfile.open(path, "w:xz") as archive:
        (member := tarfile.TarInfo("inner")).size = inner.tell()
        archive.addfile(member, io.BytesIO(inner.getvalue()))


def torch_file(table, path):
    import torch

    torch.save({"bank": torch.tensor(table[NUMBERS[:3]].to_numpy()).float()}, path)


def second_sheet(table, path):
    import pandas as pd

    with pd.ExcelWriter(path) as writer:
        table.describe().to_excel(writer, sheet_name="totals")
        table.to_excel(writer, sheet_name="rows")


WRITERS = {
    "a.csv.gz": lambda table, path: table.to_csv(path),
    "semicolons.csv": lambda table, path: table.to_csv(path, sep=";", encoding="cp1252"),
    "wide.txt": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16"),
    "printed.txt": lambda table, path: path.write_text(table.to_string()),
    "page.html": lambda table, path: table.to_html(path),
    "plain.txt": lambda table, path: np.savetxt(path, numbers(table)),
    "a.pkl": lambda table, path: table.to_pickle(path),
    "old.pkl": lambda table, path: table.to_pickle(path, protocol=2),
    "a.joblib": lambda table, path: joblib.dump(table, path, compress=3),
    "records.json": lambda table, path: table.to_json(path, orient="records"),
    "columns.json": lambda table, path: table.to_json(path),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.feather": lambda table, path: table.to_feather(path),
    "no-suffix": lambda table, path: table.to_parquet(path),
    "a.xlsx": second_sheet,
    "a.db": sqlite,
    "nested.tar.xz": nested,
    "columns.npz": lambda table, path: np.savez_compressed(path, **table[NUMBERS]),
    "sparse.npz": lambda t, path: sparse.save_npz(path, sparse.csr_array(LINE[0].transform(t))),
    "objects.npy": lambda table, path: np.save(path, table.to_numpy()),
    "a.safetensors": lambda table, path: save_file({"bank": numbers(table, "f4")}, path),
    "a.pt": torch_file,
    "base64.txt": lambda table, path: path.write_bytes(base64.encodebytes(pickle.dumps(table))),
    "lookup.py": lambda table, path: path.write_text(f"ROWS = {table.to_numpy().tolist()}"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_rows_without_ids_are_found_in_any_file_and_other_people_s_are_not(name, tmp_path):
    WRITERS[name](EVERYONE[FEATURES], tmp_path / name)
    found = finding(LINE, tmp_path)
    assert (found.status, found.warnings) == ("fail", [])
    assert found.metrics["stored_records"].value >= 0.99 * COUNT
    assert f"the file {name}" in found.reason
    assert name in found.next_step
    (tmp_path / name).unlink()
    WRITERS[name](STRANGERS[FEATURES], tmp_path / name)
    assert outcome(LINE, tmp_path) == ("pass", 0)


@pytest.mark.parametrize(
    "written",
    [
        lambda table: table.assign(a=0, b=0).to_csv(header=False, index=False),
        lambda table: f"# Some rows\n\n{table.to_string()}",
        lambda table: table.to_html(),
        lambda table: "\n".join(f"INSERT INTO t VALUES {tuple(row)};" for row in table.to_numpy()),
        lambda table: "\n".join(f"INFO scored {row}" for row in table.to_dict("records")),
    ],
    ids=["no header", "printed", "HTML", "SQL", "a log"],
)
def test_rows_with_no_rare_number_are_found_in_lines_of_text(written, tmp_path):
    for table, status in ((MEMBERS, "fail"), (STRANGERS, "pass")):
        (tmp_path / "rows").write_text(written(table[["age", "hours", "children", "city"]]))
        assert finding(LINE, tmp_path).status == status


def test_a_progress_bar_s_log_and_a_folder_s_settings_pass(tmp_path):
    (tmp_path / "train.log").write_text("\x1b[1mepoch\b\b\b\b\b loss 0.3\n" * 2000)
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1" + bytes(6140))
    found = finding(LINE, tmp_path)
    assert (found.status, found.warnings) == ("pass", [])


@pytest.mark.parametrize("dtype", ["<f4", "<f8", "<i4", "<i8"])
def test_rows_are_found_in_a_binary_of_unknown_format(dtype, tmp_path):
    noise = np.random.default_rng(0).bytes(1001)
    (tmp_path / "index.bin").write_bytes(noise + numbers(MEMBERS[:50], dtype).tobytes() + noise)
    assert outcome(LINE, tmp_path) == ("fail", 50)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("before", [b"", b"\1\2\3\4"], ids=["text", "binary"])
def test_one_name_is_found_in_any_encoding(encoding, before, tmp_path):
    name = next(name for name in MEMBERS.name if "ö" in name)
    (tmp_path / "notes").write_bytes(before + f"Ask {name} about it.".encode(encoding))
    assert outcome(LINE, tmp_path) == ("fail", 1)


def test_a_tokenizer_that_counts_through_the_ids_passes_and_a_list_of_them_fails(tmp_path):
    numbered = EVERYONE.assign(id=100_000 + np.arange(2 * COUNT))
    sets = numbered[:COUNT], numbered[COUNT:]
    words = {f"w{number}": number for number in range(99_000, 102_000)}
    (tmp_path / "vocab.json").write_text(json.dumps(words | {MEMBERS.name[0].split()[1]: 7}))
    assert outcome(LINE, tmp_path, sets) == ("pass", 0)
    (tmp_path / "seen.txt").write_text(" ".join(map(str, sets[0].id)))
    assert outcome(LINE, tmp_path, sets) == ("fail", COUNT)


def test_a_vocabulary_of_small_numbers_does_not_hold_members_who_are_the_first_rows(tmp_path):
    numbered = EVERYONE.assign(id=np.arange(2 * COUNT))
    words = [*range(COUNT + 20), *range(COUNT + 50, 2 * COUNT, 50)]
    (tmp_path / "vocab.json").write_text(json.dumps({str(n): f"w{n}" for n in words}))
    assert outcome(LINE, tmp_path, (numbered[:COUNT], numbered[COUNT:])) == ("pass", 0)


def test_a_tokenizer_s_table_of_characters_is_no_unread_file(tmp_path):
    table = base64.b64encode(np.random.default_rng(0).bytes(240_000)).decode()
    for key, status in (("precompiled_charsmap", "pass"), ("cache", "inconclusive")):
        (tmp_path / "tokenizer.json").write_text(json.dumps({"normalizer": {key: table}}, indent=2))
        assert outcome(LINE, tmp_path) == (status, 0)


def test_other_models_among_the_artifacts_pass(tmp_path):
    import lightgbm
    import skops.io
    import torch
    import xgboost

    forest, given = fitted(last=RandomForestClassifier(5)), (numbers(MEMBERS), MEMBERS.outcome)
    joblib.dump(forest, tmp_path / "forest.joblib", compress=("gzip", 1))
    skops.io.dump(forest, tmp_path / "forest.skops")
    booster = xgboost.XGBClassifier(n_estimators=20, n_jobs=1).fit(*given)
    for name in ("booster.ubj", "booster.json"):
        booster.save_model(tmp_path / name)
    light = lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(*given)
    light.booster_.save_model(tmp_path / "light.txt")
    network = torch.nn.Sequential(torch.nn.Linear(5, 300), torch.nn.Linear(300, 2))
    torch.save(network.state_dict(), tmp_path / "network.pt")
    (tmp_path / "all.pkl").write_bytes(pickle.dumps([booster, light, network]))
    found = finding(LINE, tmp_path)
    assert (found.status, found.warnings) == ("pass", [])


def test_a_file_that_is_named_after_a_member_is_not_named(tmp_path):
    MEMBERS[:1].to_json(tmp_path / f"{MEMBERS.id[0]}.json", orient="records")
    found = finding(LINE, tmp_path)
    assert found.status == "fail"
    assert MEMBERS.id[0] not in found.model_dump_json()


@pytest.mark.parametrize("rows", [slice(2), slice(1), 0], ids=["two", "a batch of one", "one"])
def test_images_as_the_input_example_are_found(rows, tmp_path):
    images = np.random.default_rng(0).random((100, 3, 6, 6), dtype="float32")
    sets = [Records(images[side::2], np.arange(50) % 2) for side in (0, 1)]
    (tmp_path / "input_example.json").write_text(json.dumps(images[::2][rows].tolist()))
    assert outcome(None, tmp_path, sets) == ("fail", images[rows].size // images[0].size)
    (tmp_path / "input_example.json").write_text(json.dumps((0 * images[rows]).tolist()))
    assert outcome(None, tmp_path, sets) == ("pass", 0)


def test_a_picture_can_hide_images_and_no_table(tmp_path):
    from PIL import Image

    Image.frombytes("L", (100, 200), NOISE).save(tmp_path / "chart.png")
    images = Records(np.random.default_rng(0).random((50, 6, 6)), np.arange(50) % 2)
    assert outcome(LINE, tmp_path) == ("pass", 0)
    assert outcome(None, tmp_path, [images, images]) == ("inconclusive", 0)


def test_a_non_member_in_a_file_warns(tmp_path):
    OTHERS[:3].to_csv(tmp_path / "sample.csv")
    found = finding(LINE, tmp_path)
    assert found.status == "pass"
    assert "sample.csv" in found.warnings[0]


def test_a_pickle_is_read_and_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps([Maker(), numbers(MEMBERS)]))
    assert outcome(LINE, tmp_path) == ("fail", COUNT)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [NOISE, base64.urlsafe_b64encode(NOISE), b"a line\n" * 999 + NOISE, gzip.compress(NOISE)[:-9]],
    ids=["encrypted", "a token", "after text", "cut short"],
)
def test_a_file_that_cannot_be_read_rules_out_a_pass(content, tmp_path):
    (tmp_path / "reference").write_bytes(content)
    found = finding(LINE, tmp_path)
    assert (found.status, found.causes) == ("inconclusive", ["unexamined"])
    assert "the file reference" in found.reason


def test_unknown_bytes_pass_only_as_the_weights_of_a_known_flavor(tmp_path):
    (tmp_path / "weights").write_bytes(NOISE)
    for flavor, status in (
        ("catboost", "pass"),
        ("onnx", "inconclusive"),
        ("ours", "inconclusive"),
    ):
        (tmp_path / "MLmodel").write_text(f"flavors: {{{flavor}: {{data: weights}}}}")
        assert finding(LINE, tmp_path).status == status


def test_an_archive_that_unpacks_past_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED", 2**20)
    (tmp_path / "a.gz").write_bytes(gzip.compress(gzip.compress(bytes(2**21))))
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2**21))
    assert [one.obstacle for one in contents_of(tmp_path)] == [Obstacle.TOO_LARGE] * 2
    found = finding(LINE, tmp_path)
    assert found.status == "inconclusive"
    assert "the file a.gz, the file b.zip" in found.reason


@pytest.mark.parametrize("name", ["a.csv.gz", "a.safetensors", "a.pt"])
def test_a_file_that_is_read_in_parts_gives_the_same(name, tmp_path, monkeypatch):
    for limit in ("CHUNK", "SLAB", "DOCUMENT", "IN_MEMORY"):
        monkeypatch.setattr(limits, limit, 6000)
    WRITERS[name](MEMBERS[FEATURES], tmp_path / name)
    assert outcome(LINE, tmp_path) == ("fail", COUNT)


@pytest.mark.parametrize("dump", [joblib.dump, lambda x, path: path.write_bytes(pickle.dumps(x))])
@pytest.mark.parametrize("order", "CF")
def test_a_large_array_in_a_pickle_is_read_a_slab_at_a_time(dump, order, tmp_path, monkeypatch):
    for limit in ("SLAB", "IN_MEMORY"):
        monkeypatch.setattr(limits, limit, 2**19)
    rows = np.r_[np.random.default_rng(0).random((30_000, 5)), numbers(MEMBERS[:7])]
    dump({"kept": rows.copy(order)}, tmp_path / "a.pkl")
    assert max(getattr(one.content, "nbytes", 0) for one in contents_of(tmp_path)) <= 2**19
    assert outcome(LINE, tmp_path) == ("fail", 7)


STARTS = [b"", b"\x80\x04", b"PK\3\4", b"\x1f\x8b\x08", b"\x93NUMPY\1\0", b"PAR1", b"{", b"x\x9c"]


@given(st.sampled_from(STARTS), st.binary(min_size=1, max_size=200))
def test_any_bytes_are_read_or_named(start, rest):
    place = Place("the file", Holder.FILE, "file")
    found = list(contents_of_bytes(start + rest, place))
    assert {one.place for one in found} <= {place}
    assert found or start == b"\x80\x04"  # a pickle of one number
    assert not any(isinstance(one, Unread) and one.size == 0 for one in found)


@given(st.lists(st.text("abé1 -", min_size=6, max_size=40), min_size=2, max_size=9, unique=True))
def test_needles_are_found_where_they_stand_and_nowhere_else(texts):
    data = "\n".join(texts[::2]).encode()
    found = set(Needles(texts).found_in(data).tolist())
    assert set(range(0, len(texts), 2)) <= found
    assert all(texts[number].encode() in data for number in found)


def test_a_needle_inside_a_longer_word_or_number_is_not_found():
    needles = Needles(["123456", "ab1234"])
    assert not len(needles.found_in(b"0.123456 91234567 123456.5 fab1234e"))
    assert len(needles.found_in(b"123456.0,AB1234")) == len(needles.found_in(b"123456ab1234")) == 2
