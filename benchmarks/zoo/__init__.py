"""A registry of models as teams really log them, each with a verdict that is known to be right."""
