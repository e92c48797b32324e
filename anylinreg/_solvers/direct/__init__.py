"""The closed form of least squares and ridge regression, and its gradient."""
