"""Recipes, and the means to run many of them."""
