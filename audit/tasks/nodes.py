"""Predicting a class or a value for each node of a graph."""

from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.tasks.task import Task


class _OnGraph(Task):
    description, checks = "a graph model", ("link",)
    independent_records = False


class NodeClassification(_OnGraph, Classification):
    name = "nodes"


class NodeRegression(_OnGraph, Regression):
    name = "node_values"
