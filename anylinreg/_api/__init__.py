"""The entry points: each reads its call, runs a solver, and shapes the result."""
