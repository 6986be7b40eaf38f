"""Fits as people read them. Nothing here knows an estimator."""
