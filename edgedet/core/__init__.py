"""What every stage shares: boxes, pre- and post-processing, settings and the bundle format."""
