"""The lasso and the elastic net: working sets, the active set, its linear solves, and paths."""
