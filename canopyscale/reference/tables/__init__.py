"""Tables as people save them: finding the header, the columns and the values in the cells."""

from canopyscale.reference.tables.columns import find_column, usual_column
from canopyscale.reference.tables.formats import TABLE_SUFFIXES, read_table
from canopyscale.reference.tables.values import labels, numbers

__all__ = ["TABLE_SUFFIXES", "find_column", "labels", "numbers", "read_table", "usual_column"]
