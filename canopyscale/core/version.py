"""The release, and the version of everything that is stored."""

__version__ = "0.1.0"

# Stamped on every store, table, model and record. Raising it needs a tested migration.
FORMAT_VERSION = 1
