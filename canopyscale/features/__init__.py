"""Cubes to features."""
