"""A version's records, held against its lineage."""
