"""Thin scikit-learn shells over the models."""
