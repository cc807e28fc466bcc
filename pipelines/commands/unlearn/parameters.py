"""The parameters that a job gives an unlearning method."""

from collections.abc import Sequence

from privaudit.audit.schema.part import Part
from privaudit.audit.unlearning.method import Method
from privaudit.audit.unlearning.table import share_out
from privaudit.pipelines.config.documents import checked
from privaudit.pipelines.config.job import Job


def parameters_of(method: Method, job: Job, among: Sequence[Method] = ()) -> Part:
    """Check a method's share of the job's parameters, which are for all methods `among`."""
    given = share_out(job.unlearn.params, among or [method])[method.name]
    return checked(method.parameters, given, f"--param, for {method.name}")
