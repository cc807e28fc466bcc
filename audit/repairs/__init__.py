"""Repairs that need no search."""
