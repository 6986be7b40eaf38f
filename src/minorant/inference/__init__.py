"""Standard errors, information criteria and tests."""
