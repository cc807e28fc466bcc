"""A registry of its own for a benchmark, and the data sets that several of them use."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Records
from privaudit.pipelines.cli.session import using_mlflow
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.pictures import decode


@contextmanager
def scratch_registry() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, using_mlflow():
        from privaudit.pipelines.registry.tracking import own_registry

        with own_registry(Path(folder)):
            yield Path(folder)


def cifar10(data: Path, count: int) -> tuple[Records, Task]:
    path = data / "cifar10/train.parquet"
    table = pq.read_table(path).slice(0, count).to_pandas()
    images = decode((cell["bytes"] for cell in table.image), count, Data(), path)
    labels = table.label.to_numpy()
    return Records(images, labels, table.id.astype(str).to_numpy()), Task.of(labels)


def print_header(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
