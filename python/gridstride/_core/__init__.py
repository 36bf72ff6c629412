"""What every operator and every framework shares. It imports neither."""
