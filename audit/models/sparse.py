"""Models that were trained on a sparse matrix. Records are dense, and XGBoost tells the two apart.

To it, a cell that a sparse matrix leaves out is missing, and a zero in a dense array is a value.
"""

from typing import Any

import numpy as np
from scipy import sparse

from privaudit.audit.data.records import SAMPLE
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError


def as_sparse(inputs: Any) -> Any:
    return sparse.csr_matrix(np.asarray(inputs))


def as_dense(inputs: Any) -> Any:
    return inputs.toarray() if sparse.issparse(inputs) else inputs


def taking_sparse(native: Native, members: Any) -> Native | None:
    """The model, given its records as sparse as `members` are. None if it takes only dense ones."""
    members = sparse.csr_matrix(members)
    rows = np.repeat(np.arange(members.shape[0]), np.diff(members.indptr))
    with_zeros = np.unique(rows[members.data == 0])
    sample = members[with_zeros[:SAMPLE]] if len(with_zeros) else members[:SAMPLE]
    try:
        answers = native.call(sample)
    except Exception:  # each library refuses in its own way
        return None
    if len(with_zeros) and not np.array_equal(answers, native.call(as_sparse(sample.toarray()))):
        raise InputError(
            "The sparse matrix stores some zeros, and the model tells them from cells that are "
            "left out. Give dense arrays with NaN for the cells that are left out."
        )
    return native.taking(as_sparse)
