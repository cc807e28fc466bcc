"""The search for a model that passes. It sees the members alone."""
