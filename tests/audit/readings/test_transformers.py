import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from privaudit.audit.readings.reading import Candidates
from privaudit.audit.readings.transformers import is_listing, read_transformer
from tests.support.readings import COUNT, GRADES, MEMBER, MEMBERS, VALUES, auc, tells_the_share

DRAWS = np.random.default_rng(0)
TEXTS = pd.Series([" ".join(f"w{n}" for n in DRAWS.zipf(1.3, 25)) for _ in range(COUNT)])
CODES = pd.DataFrame({"code": DRAWS.integers(400, size=COUNT).astype(str)})
TOWNS = pd.DataFrame({"town": DRAWS.integers(100, size=COUNT)})


def read(step, inputs, targets=GRADES):
    assert is_listing(step.fit(inputs[:MEMBERS], targets[MEMBER]))
    return read_transformer(step, Candidates(inputs, targets, None, 3 * (targets is GRADES)))


@pytest.mark.parametrize(
    ("step", "inputs", "least"),
    [
        (CountVectorizer(), TEXTS, 0.95),
        (CountVectorizer(min_df=3), TEXTS, 0.6),
        (OneHotEncoder(min_frequency=2), CODES, 0.75),
        (OrdinalEncoder(), CODES, 0.7),
        (DictVectorizer(), CODES.to_dict("records"), 0.7),
    ],
)
def test_rare_values_that_are_listed_give_their_records_away(step, inputs, least):
    assert auc(read(step, inputs)) > least


@pytest.mark.parametrize(
    ("step", "inputs"),
    [
        (TfidfVectorizer(min_df=2), TEXTS),
        (TfidfTransformer(smooth_idf=False), CountVectorizer(min_df=6).fit_transform(TEXTS)),
    ],
)
def test_the_idf_counts_the_texts_with_each_word(step, inputs):
    reading = read(step, inputs)
    assert auc(reading) > 0.7
    assert tells_the_share(reading)


@pytest.mark.parametrize("targets", [GRADES, VALUES])
@pytest.mark.parametrize("smooth", ["auto", 5.0])
def test_target_means_tell_more_than_the_list_of_categories(targets, smooth):
    assert auc(read(TargetEncoder(smooth=smooth), TOWNS, targets)) > 0.66


def test_common_or_given_values_tell_nothing():
    assert read(OneHotEncoder(), (TOWNS % 4).replace(0, np.nan)) is None
    assert read(CountVectorizer(vocabulary=["w1", "w200"]), TEXTS) is None
