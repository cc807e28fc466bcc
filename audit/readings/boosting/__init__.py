"""Boosted trees: a reader for each library, one description of the trees, and one solver."""
