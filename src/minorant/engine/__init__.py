"""The EM loop and all that works for any model: restarts, bounds, fixed entries, checks."""
