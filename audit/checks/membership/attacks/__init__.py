"""One file for each attack or family of them. `table.py` lists them."""
