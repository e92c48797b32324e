"""Rows reduced to a size that does not depend on their number, and how such results merge."""
