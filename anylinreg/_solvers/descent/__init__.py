"""Gradient descent. Read `loop.py` first, and then `rules.py` and `stopping.py` beside it."""
