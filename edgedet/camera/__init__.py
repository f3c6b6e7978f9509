"""Live cameras: sources, scheduling, rules and sinks."""
