"""`promote` and `withdraw`."""
