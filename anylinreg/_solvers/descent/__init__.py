"""Gradient descent: the objective, the loop, and the choices that make it need no tuning."""
