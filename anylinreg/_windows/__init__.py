"""Rolling windows, from running sums."""
