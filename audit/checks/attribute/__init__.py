"""Inferring a sensitive column."""
