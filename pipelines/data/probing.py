"""The few records on which a model is tried before an audit."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from privaudit.audit.data.graphs import Nodes
from privaudit.audit.data.records import (
    IMAGE_SAMPLE,
    SAMPLE,
    Inputs,
    in_memory,
    join_inputs,
    take_inputs,
)
from privaudit.audit.models.native import Native
from privaudit.audit.training.ensemble import Ensemble
from privaudit.pipelines.config.problems import Problems
from privaudit.pipelines.data.columns import Layout
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.validation import FailedValidation


def made_up_features(head: Native) -> Inputs:
    """Random features for a head, since real ones would cost a pass of the backbone."""
    first = head.model.shards[0].native if isinstance(head.model, Ensemble) else head
    width = max(weights.shape[-1] for weights in first.model.parameters() if weights.ndim == 2)
    return np.random.default_rng(0).standard_normal((64, width), dtype=np.float32)


def sample_of(files: Mapping[str, DataFile], layout: Layout) -> Inputs:
    """Some records from all over every file.

    On members alone, a model that memorised them seems to give only labels.
    """
    parts = (
        take_inputs(layout.inputs(file), _sampled(file, len(files))) for file in files.values()
    )
    return join_inputs([in_memory(part) for part in parts])


def truth_of(files: Mapping[str, DataFile], layout: Layout) -> np.ndarray:
    """The labels of the sample."""
    return np.concatenate(
        [layout.labels(file).to_numpy()[_sampled(file, len(files))] for file in files.values()]
    )


def _sampled(file: DataFile, files: int) -> np.ndarray:
    rows = len(file.table)
    most = min(SAMPLE if file.array is None or file.array.ndim == 2 else IMAGE_SAMPLE, rows)
    return np.linspace(0, rows - 1, min(max(most // files, 2), rows), dtype=int)


def with_empty_cells(inputs: Inputs) -> Inputs:
    """A few rows, among which every column that has an empty cell shows one."""
    if inputs.ndim != 2 or isinstance(inputs, Nodes):
        return inputs[:0]
    empty = np.asarray(pd.isna(inputs))
    rows = np.unique(empty.argmax(axis=0)[empty.any(axis=0)])
    return take_inputs(inputs, np.tile(rows, 2))


def unexplained(
    complaint: Exception, problems: Problems, ask: Callable[[], object] | None
) -> Exception | None:
    """What is wrong with the model, unless the files' problems may be all that is behind it."""
    failed = (one.concern for one in problems.errors if isinstance(one, FailedValidation))
    if not (concern := set[str]().union(*failed) - {"id", "subject", "weight", "role"}):
        return complaint
    if concern == {"label"} and ask is not None:  # it can be asked without labels
        try:
            ask()
        except Exception as error:
            return error
    return None
