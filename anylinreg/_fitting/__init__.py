"""The entry points: they check what the caller gave, call a solver and report."""
