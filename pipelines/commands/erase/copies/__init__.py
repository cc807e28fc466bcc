"""The copies of a case's records, and what can be done about each."""
