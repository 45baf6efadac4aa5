"""Splitters, correlograms, hot spots, eigenvectors, variograms and kriging."""
