"""The forest, the other estimators and residual kriging."""
