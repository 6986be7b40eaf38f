"""Hidden Markov models."""

MODELS = {}
