"""Records that a model holds outright."""
