"""The networks, their checkpoints, weight importers and ONNX tracing."""
