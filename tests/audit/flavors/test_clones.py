"""References of the table libraries: on the model's own records, each trains the model again."""

from functools import partial

import catboost
import lightgbm
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_sampler
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from statsmodels.miscmodels.ordinal_model import OrderedModel

from privaudit import InputError
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.inference.jobs import stand_in
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.kinds.user import UserRecipe
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.inferring import infer_task
from privaudit.audit.training.recipe import Run
from tests.support.samples import FEATURES, NUMBERS, blobs, people

pytestmark = pytest.mark.filterwarnings("ignore")


def table(count, seed):
    found = people(count, seed).fillna({"savings": 5.0, "region": "west"})
    return found.assign(
        yes=(found.outcome == "yes").astype(int),
        band=found.age // 20,
        note=found.region + " age" + (found.age // 10).astype(str) + " Work",
    )


T, V = table(600, 0), table(200, 1)
X, N, Y, W = T[FEATURES], T[NUMBERS], T.yes, 0.2 + 3.0 * (T.age > 50).to_numpy()
CATEGORIES, CHECKED = (one[FEATURES].astype({"region": "category"}) for one in (T, V))
STOPPING = {"eval_set": [(CHECKED, V.yes)]}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "random_state": 0}
LIGHT = {"verbose": -1, "n_jobs": 1, "n_estimators": 10}


def encoded(*steps, make=make_pipeline):
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), ["region"]))
    return make(columns, *steps)


def tree():
    return DecisionTreeClassifier(max_depth=3, random_state=0)


def search(estimator, name, values, **options):
    return GridSearchCV(estimator, {name: values}, **{"cv": 2, **options})


def saved(model):
    """As XGBoost's own format keeps it."""
    return xgboost.Booster(model_file=model.get_booster().save_raw())


def read(model, inputs, labels, weights=None):
    records = Records(inputs, np.asarray(labels), weights=weights)
    native, task, _ = infer_task(adapt(model), inputs, records.labels, truth=records.labels)
    target = task.bind(native, inputs)
    return target, flavor_of(target.native).recipe(target, records), records


def weighted(fit, inputs=X, labels=Y):
    return lambda: (fit(), inputs, labels, W)


def plain(fit, inputs=X, labels=Y):
    return lambda: (fit(), inputs, labels, None)


NOTES = T[["note"]]
CASES = {
    "catboost stopped early, with categories given to fit": weighted(
        lambda: catboost.CatBoostClassifier(300, 0.5, 3, **CAT).fit(
            X,
            T.outcome,
            ["region"],
            sample_weight=W,
            early_stopping_rounds=3,
            eval_set=(V[FEATURES], V.outcome),
        ),
        labels=T.outcome,
    ),
    "catboost on text": plain(
        lambda: catboost.CatBoostClassifier(5, text_features=["note"], **CAT).fit(
            T[["age", "note"]], Y
        ),
        T[["age", "note"]],
    ),
    "catboost regressor, with codes that a file made floats": plain(
        lambda: catboost.CatBoostRegressor(8, cat_features=[0], **CAT).fit(
            T[["band", "age"]], T.hours
        ),
        T[["band", "age"]].astype(float),
        T.hours,
    ),
    "bare catboost": plain(
        lambda: catboost.train(
            catboost.Pool(N.to_numpy(), T.band),
            {"loss_function": "MultiClass", **CAT},
            iterations=5,
        ),
        N.to_numpy(),
        T.band,
    ),
    "catboost in a search": plain(
        lambda: search(catboost.CatBoostClassifier(5, **CAT), "depth", [2, 3]).fit(
            X, Y, cat_features=["region"]
        )
    ),
    "lightgbm stopped early, with class weights": weighted(
        lambda: lightgbm.LGBMClassifier(
            **LIGHT | {"n_estimators": 300}, class_weight="balanced", early_stopping_rounds=3
        ).fit(CATEGORIES, Y, sample_weight=W, **STOPPING)
    ),
    "lightgbm with categories as codes": weighted(
        lambda: lightgbm.train(
            {"objective": "binary", "verbose": -1, "min_data_per_group": 5},
            lightgbm.Dataset(N, Y, weight=W, categorical_feature=["age"]),
            10,
        ),
        N,
    ),
    "lightgbm calibrated": plain(
        lambda: CalibratedClassifierCV(lightgbm.LGBMClassifier(**LIGHT), cv=2).fit(CATEGORIES, Y)
    ),
    "xgboost pickled and stopped early": weighted(
        lambda: xgboost.XGBClassifier(
            n_estimators=300, early_stopping_rounds=3, enable_categorical=True
        ).fit(CATEGORIES, Y, sample_weight=W, verbose=False, **STOPPING)
    ),
    "xgboost stopped early in a pipeline": plain(
        lambda: make_pipeline(
            FunctionTransformer(), xgboost.XGBClassifier(early_stopping_rounds=3)
        ).fit(N, Y, xgbclassifier__eval_set=[(V[NUMBERS], V.yes)], xgbclassifier__verbose=False),
        N,
    ),
    "xgboost saved": weighted(
        lambda: saved(
            xgboost.XGBClassifier(
                n_estimators=30,
                learning_rate=0.125,
                reg_lambda=7,
                reg_alpha=0.4,
                max_depth=4,
                min_child_weight=3,
                scale_pos_weight=2.5,
                enable_categorical=True,
            ).fit(CATEGORIES, Y, sample_weight=W)
        )
    ),
    "xgboost saved, of quantiles": plain(
        lambda: saved(
            xgboost.XGBRegressor(
                n_estimators=9, max_depth=2, objective="reg:quantileerror", quantile_alpha=0.3
            ).fit(N[["age"]], T.hours)
        ),
        N[["age"]],
        T.hours,
    ),
    "histogram boosting in a search": plain(
        lambda: search(HistGradientBoostingClassifier(), "max_iter", [3, 5]).fit(CATEGORIES, Y)
    ),
    "smote": plain(
        lambda: encoded(SMOTE(random_state=0), LogisticRegression(), make=with_sampler).fit(X, Y)
    ),
    "search in a pipeline": weighted(
        lambda: encoded(search(tree(), "max_depth", [1, 2])).fit(
            X, Y, gridsearchcv__sample_weight=W
        )
    ),
    "search of a pipeline, by groups": weighted(
        lambda: search(
            encoded(LogisticRegression()), "logisticregression__C", [1], cv=GroupKFold(2)
        ).fit(X, Y, groups=T.band, logisticregression__sample_weight=W)
    ),
    "calibrated": weighted(lambda: CalibratedClassifierCV(tree()).fit(N, Y, sample_weight=W), N),
    "stacked": weighted(
        lambda: StackingClassifier([("a", tree()), ("b", LogisticRegression())], cv=2).fit(
            N, Y, sample_weight=W
        ),
        N,
    ),
    "voting pipelines": plain(
        lambda: VotingClassifier(
            [("a", encoded(tree())), ("b", encoded(LogisticRegression())), ("c", "drop")],
            voting="soft",
        ).fit(X, Y)
    ),
    "transformed target": weighted(
        lambda: TransformedTargetRegressor(Ridge(), transformer=StandardScaler()).fit(
            T[["age"]], T.hours, sample_weight=W
        ),
        T[["age"]],
        T.hours,
    ),
    "text in a search": plain(
        lambda: search(
            make_pipeline(TfidfVectorizer(), MultinomialNB()), "multinomialnb__alpha", [1, 9]
        ).fit(T.note, Y),
        NOTES,
    ),
    "text cleaned, then a union": weighted(
        lambda: make_pipeline(
            FunctionTransformer(lambda texts: [text.lower() for text in texts]),
            make_union(CountVectorizer(), TfidfVectorizer(analyzer="char")),
            MultinomialNB(),
        ).fit(T.note, Y, multinomialnb__sample_weight=W),
        NOTES,
    ),
    "text picked from a table": plain(
        lambda: make_pipeline(
            FunctionTransformer(lambda rows: rows["note"]), CountVectorizer(), MultinomialNB()
        ).fit(NOTES, Y),
        NOTES,
    ),
    "text calibrated": plain(
        lambda: CalibratedClassifierCV(make_pipeline(CountVectorizer(), MultinomialNB()), cv=2).fit(
            T.note, Y
        ),
        NOTES,
    ),
    "logit": plain(
        lambda: smf.logit('yes ~ np.log(age) + C(region) + Q("hours") + savings', T).fit(disp=0),
        labels=T.outcome,
    ),
    "binomial on names": weighted(
        lambda: smf.glm(
            "outcome ~ bs(age, df=4) + region", T, family=sm.families.Binomial(), var_weights=W
        ).fit(),
        T[["age", "region"]],
        T.outcome,
    ),
    "logarithm on the left": weighted(
        lambda: smf.wls("np.log(age) ~ hours + yes", T, weights=W).fit(),
        T[["hours", "yes"]],
        T.age + 0.0,
    ),
    "lasso logit with a constant": plain(
        lambda: sm.Logit(Y, sm.add_constant(N)).fit_regularized(alpha=20, disp=0), N
    ),
    "multinomial": plain(
        lambda: sm.MNLogit(T.region, sm.add_constant(N.to_numpy())).fit(disp=0),
        N.to_numpy(),
        T.region,
    ),
    "ordered": plain(
        lambda: OrderedModel(T.band, T[["hours", "yes"]], distr="logit").fit(method="bfgs", disp=0),
        T[["hours", "yes"]],
        T.band,
    ),
    "quantile": plain(lambda: smf.quantreg("hours ~ age", T).fit(q=0.2), T[["age"]], T.hours),
    "negative binomial": plain(
        lambda: sm.NegativeBinomial(T.age, sm.add_constant(T[["yes"]])).fit(disp=0),
        T[["yes"]],
        T.age,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_recipe_trains_the_model_again(case):
    target, recipe, records = read(*CASES[case]())
    again = stand_in(recipe, records, Run(0), records.inputs)
    assert again(records.inputs) == pytest.approx(target(records.inputs), abs=1e-3)
    assert not recipe.is_guess
    assert recipe.fingerprint == flavor_of(target.native).recipe(target, records).fingerprint


@pytest.mark.parametrize(
    "case", ["xgboost saved", "xgboost pickled and stopped early", "voting pipelines", "logit"]
)
def test_a_reference_answers_for_a_category_that_it_never_saw(case):
    _, recipe, records = read(*CASES[case]())
    reference = stand_in(recipe, records.take((T.region != "east").to_numpy()), Run(0), X)
    assert np.isfinite(reference(X)).all()


def test_xgboost_that_stopped_early_keeps_its_categories():
    model = CASES["xgboost pickled and stopped early"]()[0]
    rest = (T.region != "east").to_numpy()  # so that the others' places differ
    assert not (native := adapt(model)).coded
    assert native.call(X[rest]) == pytest.approx(
        model.predict(CATEGORIES, output_margin=True)[rest]
    )


@pytest.mark.parametrize("case", ["search in a pipeline", "search of a pipeline, by groups"])
def test_the_whole_recipe_searches_again(case):
    _, recipe, records = read(*CASES[case]())
    usual, whole = (repr(one.fit(records, Run(0)).model) for one in (recipe, recipe.whole()))
    assert ("GridSearchCV" in usual, "GridSearchCV" in whole) == (False, True)
    assert recipe.whole().fingerprint != recipe.fingerprint


@pytest.mark.parametrize(
    "around",
    [
        lambda fitted: CalibratedClassifierCV(FrozenEstimator(fitted)),
        lambda fitted: StackingClassifier([("a", fitted)], cv="prefit"),
        lambda fitted: VotingClassifier([("a", FrozenEstimator(fitted))], voting="soft"),
    ],
)
def test_a_part_that_was_fitted_beforehand_brings_no_member_into_a_reference(around):
    target, recipe, records = read(around(DecisionTreeClassifier().fit(N, Y)).fit(N, Y), N, Y)
    reference = stand_in(recipe, records.take(np.arange(300)), Run(0), N)
    assert (target(N).argmax(axis=1) == Y).all()
    assert (reference(N).argmax(axis=1) == Y)[300:].mean() < 0.8
    assert recipe.is_guess


@pytest.mark.parametrize(
    "calling",
    [
        lambda model: model.predict_proba,
        lambda model: lambda rows: model.predict_proba(rows),
        lambda model: partial(lambda own, rows: own.predict_proba(rows), model),
    ],
)
def test_a_step_that_calls_a_fitted_model_is_not_cloned(calling):
    step = FunctionTransformer(calling(tree().fit(N, Y)))
    assert read(make_pipeline(step, LogisticRegression()).fit(N, Y), N, Y)[1] is None


def test_xgboost_s_sampling_is_read_off_its_trees_and_lighter_weights_are_not_taken_for_it():
    x, y = blobs(2000)
    sampled = xgboost.XGBClassifier(n_estimators=30, subsample=0.7, colsample_bytree=0.5, gamma=2)
    found = read(saved(sampled.fit(x, y)), x, y)[1].parameters
    assert (found["subsample"], int(found["colsample_bytree"] * 8), found["gamma"]) == (0.7, 4, 2)
    lighter = xgboost.XGBClassifier(n_estimators=30).fit(x, y, sample_weight=0.2 + y)
    recipe = read(saved(lighter), x, y)[1]
    assert recipe.is_guess
    assert "subsample" not in recipe.parameters


def test_a_formula_s_answers_are_read_as_its_labels():
    target, _, records = read(*CASES["binomial on names"]())
    assert target.task.figures(records.labels, target(records.inputs))["accuracy"] > 0.6
    target, _, records = read(*CASES["logarithm on the left"]())
    assert target(records.inputs).mean() == pytest.approx(T.age.mean(), rel=0.3)


def test_what_cannot_be_asked_is_refused_with_its_remedy():
    with pytest.raises(InputError, match="stored_records"):
        adapt(sm.tsa.AutoReg(T.hours, 1).fit())
    with pytest.raises(InputError, match="empty cells"):
        adapt(CASES["logit"]()[0]).answers(people(100)[FEATURES])
    with pytest.raises(InputError, match="--text"):
        adapt(CASES["text in a search"]()[0]).answers(T[["note", "age"]])


def own_recipe(features, labels, seed, sample_weight=None):
    return LogisticRegression().fit(features, labels, sample_weight=sample_weight)


@pytest.mark.parametrize("kind", ["logistic_regression", "gradient_boosting", "own"])
def test_kinds_and_recipes_train_with_the_weights(kind):
    task = Classification((0, 1))
    recipe = UserRecipe(own_recipe, task) if kind == "own" else recipe_for(kind, {}, task)
    shares = [
        np.exp(task.bind(recipe.fit(Records(N, Y.to_numpy(), weights=w), Run(0)), N)(N))[
            :, 1
        ].mean()
        for w in (None, 1 + 20.0 * Y.to_numpy())
    ]
    assert shares[1] > shares[0] + 0.05
