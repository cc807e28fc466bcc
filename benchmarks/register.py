"""Reading a register of many erasure cases, and screening a training file by it.

python -m benchmarks.register
"""

import argparse
import time

import mlflow
import numpy as np
import pandas as pd

from benchmarks.registry import print_header, print_row, scratch_registry
from privaudit.audit.data.records import Records
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.registry import erased
from privaudit.pipelines.state.people import People, erased_in
from privaudit.pipelines.state.store import Store


def fill(store: Store, records: Records) -> None:
    """A case for each record, as `erase` leaves it after one version held the person."""
    key, tags = store.key, dict[str, str]()
    for name, row in zip(records.names, key.rows(records)[:, None], strict=True):
        people = People(
            ["income"],
            ["id"],
            row["record"],
            ["id"],
            row,
            row["content"],
            spellings=key.spellings([name]),
            weights=key.of_digests([f"files/{name}", f"weights/{name}"]),
        )
        tags |= erased.tags_of(store, key.digest(name), people, 5, key.digest(name))
    mlflow.MlflowClient().create_registered_model(erased.NAME, tags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[1_000, 2_000, 10_000])
    parser.add_argument("--records", type=int, default=50_000)
    options = parser.parse_args()
    table = pd.DataFrame({"id": np.arange(options.records).astype(str).astype(object)})
    table["x"] = np.random.default_rng(0).random(len(table))
    records = Records(table[["x"]], np.zeros(len(table)), table["id"].to_numpy())
    print_header("Cases", "Seconds to read", "Seconds to screen a file", "Records left out")
    for cases in options.cases:
        with scratch_registry() as workspace:
            fill(store := workspace.store, records.take(np.arange(cases)))
            started = time.perf_counter()
            register, read = erased.read_register(workspace), time.perf_counter()
            found = erased_in(register, DataFile("table", table), records, "income", store.key)
            seconds = (read - started, time.perf_counter() - read)
            print_row(f"{cases:,}", *(f"{one:.2f}" for one in seconds), f"{found.sum():,}")


if __name__ == "__main__":
    main()
