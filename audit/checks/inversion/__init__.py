"""Rebuilding images from a classifier."""
