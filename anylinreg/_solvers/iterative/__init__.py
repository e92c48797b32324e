"""Solvers that only multiply by the matrix: for sparse data too wide to factor, and for effects."""
