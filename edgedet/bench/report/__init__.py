"""Renders stored results as HTML, Markdown, CSV and JSON."""
