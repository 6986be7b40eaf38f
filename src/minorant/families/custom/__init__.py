"""A family from a log-density alone: `Custom`."""
