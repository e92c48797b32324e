"""The default solvers of the Huber and quantile losses. Their steps are weighted least squares."""
