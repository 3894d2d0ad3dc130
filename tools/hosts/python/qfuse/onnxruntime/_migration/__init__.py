"""The parts of `python -m qfuse.onnxruntime.migrate`."""
