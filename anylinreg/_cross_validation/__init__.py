"""Choose a penalty by the error on held-out rows."""
