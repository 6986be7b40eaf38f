"""Families that see a value only between two bounds: `Interval` and `Truncated`."""
