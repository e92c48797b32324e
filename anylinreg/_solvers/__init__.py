"""The solvers, written once against the array API standard."""
