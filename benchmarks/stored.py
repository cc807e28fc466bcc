"""What the search for stored records costs: on a forest, on 1 GB of files, and on an archive.

python -m benchmarks.stored --data FOLDER

FOLDER holds adult/adult.csv, as docs/benchmarks.md describes it.
"""

import argparse
import gzip
import pickle
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import psutil
from safetensors.numpy import save_file
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from privaudit.audit.checks.stored.search import search
from privaudit.audit.data.records import Records
from privaudit.pipelines.registry.bundled import bundled_data

LABEL, ID = "income", "id"


def measure(title: str, model: Any, folder: Path, sets: list[Records]) -> None:
    process, done, peak = psutil.Process(), threading.Event(), [0]
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss - before)

    (watcher := threading.Thread(target=watch)).start()
    started, cpu = time.perf_counter(), time.process_time()
    outcome = search(model, bundled_data(folder), *sets)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    done.set()
    watcher.join()
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    found = max((hit.records for hit in outcome.found.values()), default=0)
    unread = ", ".join(f"{one.place.file} ({one.obstacle.name})" for one in outcome.unread)
    print(
        f"| {title} | {size / 1e6:,.1f} | {seconds:.2f} | {cpu:.2f} | {peak[0] / 1e6:,.0f} "
        f"| {found:,} | {unread} |",
        flush=True,
    )


def large_files(size: int, rows: np.ndarray) -> dict[str, Callable[[Path], object]]:
    """Random weights in each form, with some members' rows at the very end."""

    def weights(width: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((size // 4 // width, width), np.float32)

    def layers() -> dict[str, np.ndarray]:
        parts = np.array_split(weights(1024), 64)
        return {f"layer{n:02}": part for n, part in enumerate(parts)} | {"rows": rows}

    def table(path: Path) -> None:
        some = pd.DataFrame(np.random.default_rng(0).random((50_000, 6))).to_csv(index=False)
        header, _, body = some.partition("\n")
        last = pd.DataFrame(rows).to_csv(index=False, header=False)
        path.write_text(f"{header}\n{body * (size // len(body))}{last}")

    return {
        "model.safetensors": lambda path: save_file(layers(), path),
        "model.pkl": lambda path: path.write_bytes(pickle.dumps(layers())),
        "index.npy": lambda path: np.save(path, np.r_[weights(rows.shape[1]), rows]),
        "unknown.bin": lambda path: path.write_bytes(weights(1).tobytes() + rows.tobytes()),
        "table.csv": table,
    }


def zeros_zip(path: Path) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("zeros", "w") as member,
    ):
        for _ in range(64):
            member.write(bytes(2**24))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--gigabytes", type=float, default=1)
    data, gigabytes = vars(parser.parse_args()).values()
    table = (
        pd.read_csv(Path(data, "adult/adult.csv"))
        .sample(frac=1, random_state=0)
        .reset_index(drop=True)
    )
    sets = [
        Records(
            part.drop(columns=[LABEL, ID]).reset_index(drop=True),
            part[LABEL].to_numpy(),
            part[ID].astype(str).to_numpy(dtype=object),
        )
        for part in (table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :])
    ]
    texts = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = list(table.drop(columns=[LABEL, ID]).select_dtypes(exclude="number"))
    encode = make_column_transformer((texts, columns), remainder="passthrough")
    forest = make_pipeline(encode, RandomForestClassifier(100, random_state=0, n_jobs=-1))
    forest.fit(sets[0].inputs, sets[0].labels)
    rows = pd.DataFrame(sets[0].inputs).select_dtypes("number")[:1000].to_numpy(np.float32)

    print("| Files | MB | Seconds | CPU seconds | Extra MB of memory | Records | Not searched |")
    print("|---|---|---|---|---|---|---|")
    for form in ("skops", "cloudpickle"):
        with tempfile.TemporaryDirectory() as folder:
            mlflow.sklearn.save_model(
                forest,
                folder,
                serialization_format=form,
                pip_requirements=[],
                skops_trusted_types=["sklearn.tree._tree.Tree", "numpy.dtype"],
            )
            measure(f"A forest on Adult, {form}", forest, Path(folder), sets)
    writers = large_files(int(gigabytes * 1e9), np.ascontiguousarray(rows)) | {
        "1-GB-of-zeros.zip": zeros_zip,
        "16-GB-of-zeros.gz": lambda path: path.write_bytes(gzip.compress(bytes(2**24)) * 1024),
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, name))
            measure(name, None, Path(folder), sets)


if __name__ == "__main__":
    main()
