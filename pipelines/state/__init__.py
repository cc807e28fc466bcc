"""The workspace, the private store, and people as keyed pseudonyms."""
