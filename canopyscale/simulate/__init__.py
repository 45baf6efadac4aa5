"""Simulated scenes, lidar and plots for the demo, the tests and the benchmarks."""
