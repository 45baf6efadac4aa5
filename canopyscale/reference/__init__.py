"""Rasters, lidar, plots and GEDI to samples."""
