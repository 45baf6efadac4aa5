"""Canopy height from airborne point clouds."""
