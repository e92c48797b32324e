"""X as the solvers see it, passes over its rows, and the algebra of small matrices."""
