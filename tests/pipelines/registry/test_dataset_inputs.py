"""What a dataset input was for."""

import pytest

from privaudit.pipelines.registry.dataset_inputs import Use, use_of


@pytest.mark.parametrize(
    ("said", "use"),
    [
        (["Training"], Use.TRAINING),
        (["train_val"], Use.TRAINING),
        (["fine-tuning"], Use.TRAINING),
        (["trainingData"], Use.TRAINING),
        (["", "dataset", "adult_train.csv"], Use.TRAINING),
        (["TESTING"], Use.TEST),
        (["hold-out"], Use.TEST),
        (["eval", "test"], Use.TEST),
        (["eval", "dataset", "data.csv"], Use.EVALUATION),
        (["evaluation", "valid_0"], Use.VALIDATION),
        (["validation", "test"], Use.VALIDATION),
        (["early_stopping"], Use.VALIDATION),
        (["eval", "train"], Use.UNKNOWN),
        (["train_test_split"], Use.UNKNOWN),
        (["calibration", "test"], Use.UNKNOWN),
        (["", "latest", "constraints.csv"], Use.UNKNOWN),
    ],
)
def test_the_context_decides_and_else_the_names(said, use):
    assert use_of(*said) is use
