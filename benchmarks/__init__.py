"""Measurements of speed and accuracy. Run each as `python -m benchmarks.NAME`."""
