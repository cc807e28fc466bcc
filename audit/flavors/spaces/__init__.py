"""The parameters that make an estimator or a booster leak less."""
