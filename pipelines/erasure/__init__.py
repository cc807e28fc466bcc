"""Erasure requests: `erase`, `purge` and `cases`."""
