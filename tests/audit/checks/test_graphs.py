"""Graph models: training, membership, link stealing and erasure."""

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import GCNConv

from privaudit.audit.checks.link.check import check_link
from privaudit.audit.checks.link.pairs import KNOWN, Pairs
from privaudit.audit.data.graphs import Graph, Nodes
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support.office import held
from tests.support.samples import blobs, context

SIZE = 900


def graph(seed=0):
    """Most edges stay within a class."""
    rng, (features, labels) = np.random.default_rng(seed), blobs(SIZE, 6, seed, width=24)
    pairs = rng.integers(SIZE, size=(8 * SIZE, 2))
    keep = (labels[pairs[:, 0]] == labels[pairs[:, 1]]) | (rng.random(len(pairs)) < 0.05)
    return Graph.of(features, pairs[keep]), labels


def sides(one, labels):
    return [
        Records(Nodes(one, rows), labels[rows]) for rows in np.split(np.arange(SIZE), [SIZE // 2])
    ]


def save(folder, seed=0):
    (one, labels), ids = graph(seed), np.array([f"node-{n:04d}" for n in range(SIZE)])
    folder.mkdir()
    nodes = pd.DataFrame({"id": ids, "label": labels.astype(str), "features": list(one.features)})
    nodes.assign(label=nodes.label.where(nodes.index > 2)).to_parquet(folder / "nodes.parquet")
    pd.DataFrame(ids[one.edges], columns=["Source", "Target"]).to_csv(
        folder / "edges.csv", sep=";", index=False
    )
    return one, ids


def test_classical_scores_against_known_answers():
    one = Graph.of(np.zeros((4, 1)), np.array([[0, 1], [1, 0], [0, 2], [1, 2], [2, 3], [3, 3]]))
    pairs = Pairs(
        one, np.array([[0, 3], [0, 1]]), np.array([False, True]), np.full(2, KNOWN), one.edges
    )
    assert one.edges.tolist() == [[0, 1], [0, 2], [1, 2], [2, 3]]
    assert pairs.classical.tolist() == [[1, 0.5, 2], [1, 1, 1]]


def test_a_model_that_never_saw_an_edge_gives_none_away():
    one, labels = graph()
    members, others = sides(one, labels)
    alone = Graph(one.features, one.edges[:0])
    native = recipe_for("gcn", {}, Classification.of(labels)).fit(sides(alone, labels)[0], Run(0))
    finding = check_link(
        context(lambda nodes: native.call(Nodes(alone, nodes.rows)), members, others)
    )
    assert finding.metrics["auc"].value > 0.7  # as any classifier does, from the classes
    assert finding.metrics["auc_gain"].low <= 0
    assert finding.status != "fail"
    assert [a.name[-1] for a in finding.attacks if a.not_tested] == list("1457")


def test_training_sees_no_other_node():
    one, labels = graph()
    changed = one.without(np.arange(SIZE // 2, SIZE))
    recipe = recipe_for("graphsage", {"epochs": 5}, Classification.of(labels))
    first, second = (
        recipe.fit(sides(g, labels)[0], Run(0)).call(Nodes(one, np.arange(9)))
        for g in (one, changed)
    )
    assert np.array_equal(first, second)


def test_a_graph_model_from_train_to_erasure(own_workspace):
    workspace = own_workspace
    one, ids = save(workspace.folder / "g")
    save(workspace.folder / "other", seed=1)
    quick = "audit: {workers: 1, references: 2, attacks: [learned, noise]}"
    ran = workspace.train(
        "m", "{path: g, holdout: 0.5}", "{kind: gcn, params: {epochs: 60}}", quick
    )
    assert ran.code == 0, ran.text
    scores = mlflow.pyfunc.load_model("models:/m/1").predict(
        {"x": one.features, "edge_index": one.edges.T}
    )
    assert scores.shape == (SIZE, 6)

    ran = workspace.audit("models:/m/1 --job m.yaml --shadow-data other")
    membership, stored, link, _ = ran.result["findings"]
    assert ran.result["files_verdict"] == "fail"  # they are not read, but can be asked
    assert (ran.code, stored["status"], link["status"]) == (1, "pass", "fail"), ran.text
    assert "auc" in membership["metrics"]
    assert [attack["metrics"]["auc"]["value"] > 0.8 for attack in link["attacks"]] == [True] * 8
    assert link["metrics"]["auc_on_same_class"]["low"] > 0.5

    before = held("m", 1, ids)
    workspace.write("ids.txt", before[0])
    erased = workspace.with_result(
        "erase m --ids ids.txt --case R --received 2025-03-05 --job m.yaml"
    )
    assert (erased.code, held("m", 2, ids)) == (0, before[1:]), erased.text
    assert workspace.train("x", "{path: g}", "{kind: mlp}").code == 2


class Theirs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(24, 16, cached=True), GCNConv(16, 6)

    def forward(self, data):
        return self.second(self.first(data.x, data.edge_index).relu(), data.edge_index)


@pytest.mark.filterwarnings("ignore")
def test_a_graph_model_from_elsewhere_takes_the_graph_and_files_of_ids(own_workspace):
    workspace = own_workspace
    _, ids = save(workspace.folder / "g")
    uri = workspace.register("pytorch", "theirs", Theirs(), serialization_format="pickle")
    workspace.write("in.txt", "\n".join(ids[:450]))
    workspace.write("out.txt", "\n".join(ids[450:]))
    files = "--members in.txt --non-members out.txt --workers 1 --references 2 --attacks learned"
    ran = workspace.audit(f"{uri} --graph g {files} --skip-advisory")
    assert [("auc" in one["metrics"]) for one in ran.result["findings"]] == [True, False, True]
    pd.DataFrame({"a": [1], "label": [0]}).to_csv("rows.csv")
    ran = workspace.audit(f"{uri} --members rows.csv --non-members rows.csv --label label")
    assert (ran.code, "--graph" in ran.text) == (2, True)
