"""Scores, comparison of candidates, importance and the factorial experiment."""
