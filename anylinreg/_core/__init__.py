"""The problem, its compressed form and the model: what every solver shares."""
