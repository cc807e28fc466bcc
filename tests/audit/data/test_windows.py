import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

from privaudit.audit.data.records import Records
from privaudit.audit.data.windows import IN_BOTH, by_series
from tests.support import samples


def windows(series, seed, stride=1, channels=1, length=40):
    values = np.random.default_rng(seed).poisson(20, (series, length, channels))
    cut = np.lib.stride_tricks.sliding_window_view(values, 12, axis=1)[:, ::stride]
    return cut.reshape(-1, channels, 12)


def records(inputs):
    return Records(inputs, np.zeros(len(inputs)))


def as_lags(x):
    lags = pd.DataFrame(x[:, 0, ::-1]).add_prefix("lag_")
    return lags.assign(region="north", price=np.random.default_rng(0).random(len(x)))


@pytest.mark.parametrize(
    ("stride", "channels", "form"),
    [(1, 1, np.asarray), (4, 3, np.asarray), (2, 3, lambda x: x.swapaxes(1, 2)), (1, 1, as_lags)],
)
def test_the_windows_of_a_series_become_one_person(stride, channels, form):
    found = by_series(*(records(form(windows(50, seed, stride, channels))) for seed in (0, 1)))
    assert not found.doubts
    for side in (found.members, found.non_members):
        assert len(set(side.subjects)) == 50
        assert all(len(set(own)) == 1 for own in side.subjects.reshape(50, -1))


def test_a_long_series_that_was_split_in_time_is_cut_into_stretches():
    found = by_series(*map(records, np.split(windows(1, 0, length=4000), [3000])))
    assert not found.doubts
    assert 100 < len(set(found.members.subjects)) < 200


def test_windows_that_were_split_at_random_are_doubted():
    shuffled = np.random.default_rng(0).permutation(windows(50, 0))
    assert by_series(*map(records, np.array_split(shuffled, 2))).doubts == (IN_BOTH,)


@pytest.mark.parametrize(
    "inputs",
    [
        load_digits().data,
        load_digits().images,
        load_breast_cancer().data,
        samples.people(2000)[samples.FEATURES],
        np.random.default_rng(0).integers(1, 6, (600, 20)),
    ],
)
def test_other_records_are_left_as_they_are(inputs):
    found = by_series(records(inputs[::2]), records(inputs[1::2]))
    assert found.members.subjects is None
    assert not found.doubts


@pytest.mark.parametrize(("shape", "levels"), [((200, 30), 20), ((120, 60), 2), ((60, 20), 3)])
def test_a_small_survey_is_not_taken_for_windows(shape, levels):
    for seed in range(5):
        answers = np.random.default_rng(seed).integers(levels, size=shape)
        found = by_series(records(answers[::2]), records(answers[1::2]))
        assert not found.doubts + found.notes
