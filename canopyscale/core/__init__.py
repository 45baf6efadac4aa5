"""Grids and tiles, stores and completion records, the cluster, errors."""
