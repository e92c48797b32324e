"""The objective, and the `LinearModel` that minimises it: predictions, scores and files."""
