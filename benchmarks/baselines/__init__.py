"""Baselines that the package does not ship. Each takes a trial, and returns its timing."""
