"""Labelled images: one reader per format, one `Dataset`, splits and anchors."""
