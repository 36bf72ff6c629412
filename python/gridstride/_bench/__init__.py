"""The benchmark harness: a clock, the measurement of one case, and the report of a run."""
