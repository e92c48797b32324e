"""What is learnt from fits: inference, cross-validation and sweeps."""
