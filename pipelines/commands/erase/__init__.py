"""`erase`, `purge`, `cases` and `lineage`."""
