"""Parses arguments, calls a workflow and prints its result."""
