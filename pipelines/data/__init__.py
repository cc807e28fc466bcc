"""From data files to validated records."""
