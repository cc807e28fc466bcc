"""One space for boosted trees, under each library's names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from privaudit.audit.flavors.spaces.given import Given, counted, ratio
from privaudit.audit.stats.tuning import Choice, Range
from privaudit.audit.training.space import Changes, Ladder, SearchSpace, Slide

# By the part that a parameter plays. Of several names, the one that the model was given is used.
Names = Mapping[str, str]
LIGHTGBM: Names = {
    "rounds": "n_estimators",
    "rate": "learning_rate shrinkage_rate eta",
    "leaves": "num_leaves num_leaf max_leaves max_leaf max_leaf_nodes",
    "leaf": "min_child_samples min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "penalty": "reg_lambda lambda_l2 lambda l2_regularization",
    "gain": "min_split_gain min_gain_to_split",
    "rows": "subsample bagging_fraction sub_row bagging",
    "every": "subsample_freq bagging_freq",
    "features": "colsample_bytree feature_fraction sub_feature",
    "bins": "max_bin max_bins",
    "random": "extra_trees extra_tree",
}
XGBOOST: Names = {
    "rounds": "n_estimators",
    "rate": "learning_rate eta",
    "depth": "max_depth",
    "hessian": "min_child_weight",
    "penalty": "reg_lambda lambda",
    "gain": "gamma min_split_loss",
    "rows": "subsample",
    "features": "colsample_bytree",
    "bins": "max_bin",
}
CATBOOST: Names = {
    "rounds": "iterations",
    "rate": "learning_rate",
    "depth": "depth max_depth",
    "penalty": "l2_leaf_reg reg_lambda",
    "features": "rsm colsample_bylevel",
    "bins": "border_count max_bin",
}
HISTOGRAMS: Names = {
    "rounds": "max_iter",
    "rate": "learning_rate",
    "leaves": "max_leaf_nodes",
    "leaf": "min_samples_leaf",
    "penalty": "l2_regularization",
    "features": "max_features",
    "bins": "max_bins",
}
PLAIN: Names = {
    "rounds": "n_estimators",
    "rate": "learning_rate",
    "depth": "max_depth",
    "leaf": "min_samples_leaf",
    "rows": "subsample",
}


def boosting(names: Names, given: Given) -> SearchSpace:
    named = {part: _name(options.split(), given.own) for part, options in names.items()}
    if "goss" in map(given.own.get, ("boosting_type", "boosting", "data_sample_strategy")):
        del named["rows"], named["every"]  # it samples in its own way
    rounds, size, scale = given.number(named["rounds"], 100), given.share(1, 100), given.scale
    parts: dict[str, Range | Choice] = {
        "rounds": counted(min(rounds, 200), 3, max(rounds, 200)),
        "rate": ratio(0.1, 0.01, 0.6),
        "leaves": counted(8, 2, 64),
        "depth": counted(3, 1, 8),
        "leaf": counted(20, 5, size / 8),
        "hessian": ratio(1, 0.1, size / 20),
        "penalty": ratio(1, 0.1, size),
        "gain": ratio(0.01 * scale, 0.01 * scale, 200 * scale),
        "rows": ratio(1, 0.05, 1),
        "every": Choice((1,)),
        "features": ratio(1, 0.1, 1),
        "bins": counted(255, 4, 255),
        "random": Choice((False, True)),
    }
    ladders = [
        {named[part]: value for part, value in ladder.items() if part in named}
        for ladder in (_for_files if given.for_files else _for_answers)(
            size, scale, "gain" in named
        )
    ]
    parameters = {name: parts[part] for part, name in named.items()}
    if "random" in named:  # LightGBM's estimator does not list these
        given = replace(given, own={named["bins"]: 255, named["random"]: False, **given.own})
    return given.space(parameters, *ladders, rounds="bins" not in named)


def _for_answers(size: int, scale: float, has_gain: bool) -> Iterator[Ladder]:
    """What leaks is a split or a value that fits single records."""
    small = {"leaves": Slide(8, 2), "depth": Slide(4, 1), "leaf": 10}
    if has_gain:
        gain = {"gain": Slide(1.5 * scale, 60 * scale), "penalty": Slide(3, size / 40)}
        yield {
            **gain,
            "rounds": 200,
            "leaves": 8,
            "depth": 4,
            "rows": Slide(0.8, 0.2),
            "features": 0.5,
        }
    else:
        yield {**small, "rounds": Slide(200, 40), "penalty": Slide(5, size / 4), "rows": 0.5}
    yield {**small, "bins": Slide(32, 4), "rounds": Slide(100, 8), "rate": 0.2, "rows": 0.4}
    blurred = {"random": True, "rows": Slide(0.4, 0.05), "features": Slide(0.6, 0.15)}
    yield {**small, **blurred, "rounds": Slide(200, 10), "rate": 0.2}


def _for_files(size: int, scale: float, has_gain: bool) -> Iterator[Ladder]:
    """Each leaf is an equation about the members, so leaves must be few, or blurred by sampling."""
    few = {"rounds": Slide(100, 3), "rate": Slide(0.15, 0.6), "penalty": Slide(5, size / 100)}
    leaf = {"leaf": Slide(20, size / 40), "hessian": Slide(2, size / 200)}
    few["bins"] = Slide(64, 8)
    yield {**few, **leaf, "leaves": Slide(6, 3), "depth": Slide(3, 2), "rows": Slide(0.5, 0.2)}
    yield {**few, "leaves": Slide(4, 2), "depth": Slide(2, 1), "rows": Slide(0.2, 0.05)}


def _name(options: Sequence[str], own: Changes) -> str:
    """An alias that the model has overrules the first name, which it may have by default."""
    return next((name for name in (*options[1:], options[0]) if name in own), options[0])
