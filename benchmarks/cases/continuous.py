"""Factor analysis and state-space models."""

MODELS = {}
