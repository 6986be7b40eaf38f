"""Regressions: a response whose mean depends on other columns, by a formula."""
