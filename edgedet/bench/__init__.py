"""Measures a bundle on this machine and reports the result."""
