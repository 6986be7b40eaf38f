"""Gaussian mixtures."""

MODELS = {}
