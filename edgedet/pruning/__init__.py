"""Removes channels from a trained network."""
