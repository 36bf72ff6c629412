"""The parts of `pooling.py`."""
