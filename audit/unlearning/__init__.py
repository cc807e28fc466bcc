"""Ways to take records, or a whole class, out of a model."""
