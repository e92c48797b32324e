"""Fixed effects: the within transformation, and the effects that it removes."""
