"""One training loop, with its augmentation, target assignment and losses."""
