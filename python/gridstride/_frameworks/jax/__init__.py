"""JAX arrays. Every call, eager or traced, is one custom call that XLA runs."""
