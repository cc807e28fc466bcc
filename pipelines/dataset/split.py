"""How a job divides its records."""

from privaudit.audit.data.records import Records
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.split import Split, split
from privaudit.pipelines.config.job import VALIDATION, TrainingJob


def split_of(job: TrainingJob, records: Records, task: Task) -> Split:
    network = job.model.network if job.model else None
    keeps_best = network is not None and network.keep_best
    validation = (job.data.validation or VALIDATION) if keeps_best else 0.0
    return split(
        records,
        task,
        holdout=job.data.held_out,
        validation=validation,
        canaries=job.canaries,
        seed=job.seed,
    )
