"""Tables as people save them: finding the header, the columns and the values in the cells."""

from canopyscale.core.tables.columns import find_column, usual_column
from canopyscale.core.tables.formats import TABLE_SUFFIXES, read_table
from canopyscale.core.tables.values import labels, numbers

__all__ = ["TABLE_SUFFIXES", "find_column", "labels", "numbers", "read_table", "usual_column"]
