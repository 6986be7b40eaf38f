"""Rows that stay in files or on Dask's workers, and are read a chunk at a time."""
