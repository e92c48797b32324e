"""Instrumental variables: two-stage least squares."""
