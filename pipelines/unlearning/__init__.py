"""`unlearn` and `verify`."""
