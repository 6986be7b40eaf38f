"""Finite mixtures of any family, and the search for their best maximum."""
