"""What the entry points share: the checked request, warnings, and the shapes of a result."""
