"""Mixtures of the other families."""

MODELS = {}
