"""Runs a bundle: the detector, its pipeline and one file per back end."""
