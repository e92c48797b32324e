"""Standard errors, tests, intervals and influence."""
