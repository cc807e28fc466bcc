"""Recipes that keep a model's frozen weights, on trust that those never saw the members."""

from abc import abstractmethod

from privaudit.audit.training.recipe import Recipe


class Thawable(Recipe):
    @abstractmethod
    def thawed(self) -> Recipe:
        """The recipe that trains those weights anew as well."""
