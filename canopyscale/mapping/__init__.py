"""Prediction over tiles, COGs, mosaics and zonal totals."""
