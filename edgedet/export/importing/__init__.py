"""Brings other trainers' ONNX detectors to the float graph that every export starts from."""
