"""PyTorch tensors: how they reach the native module, autograd and the tracers."""
