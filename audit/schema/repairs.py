"""A repair that needs no search, as a fixed version's lineage keeps it."""

from privaudit.audit.schema.part import Part


class Repair(Part):
    place: str  # as the finding names it
