"""Turns a float graph into a bundle: calibration, INT8 and per-back-end lowering."""
