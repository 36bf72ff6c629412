"""Pooling by PyTorch's rules, on arrays of shape (N, C, spatial...) or (C, spatial...).

A public function turns its arguments into windows, and hands them to a primitive.
"""
