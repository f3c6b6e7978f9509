"""Where results go. Nothing here makes the detection loop wait."""
