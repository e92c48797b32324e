"""The lasso and the elastic net: the active set, its linear solves, and paths."""
