"""Scenes to cubes."""
