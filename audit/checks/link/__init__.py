"""Stealing the edges of a graph from a node classifier."""
