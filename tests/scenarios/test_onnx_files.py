"""The search for stored records in an ONNX graph."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.support.samples import blobs

X, Y = blobs(1200)


@pytest.mark.parametrize(
    ("estimator", "codes"),
    [
        (RandomForestClassifier(20, random_state=0), {0}),
        (KNeighborsClassifier(), {1}),
        (SVC(), {1}),
        (make_pipeline(StandardScaler(), SVC()), {1, 3}),
    ],
)
def test_trees_pass_and_stored_rows_do_not(own_workspace, estimator, codes):
    np.savez("members.npz", x=X[:600], y=Y[:600])
    np.savez("others.npz", x=X[600:], y=Y[600:])
    uri = own_workspace.register("onnx", "graph", to_onnx(estimator.fit(X[:600], Y[:600]), X[:1]))
    files = "--members members.npz --non-members others.npz"
    ran = own_workspace.audit(f"{uri} {files} --checks stored_records")
    assert ran.code in codes, ran.text
