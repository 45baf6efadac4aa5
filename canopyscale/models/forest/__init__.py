"""A random forest for regression, with exact splits and sampling without replacement."""

from canopyscale.models.forest.regressor import ForestRegressor

__all__ = ["ForestRegressor"]
