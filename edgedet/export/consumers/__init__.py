"""Writes a detector in the layouts that other programs read."""
