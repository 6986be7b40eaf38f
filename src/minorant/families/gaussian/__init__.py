"""The Gaussian family, and its 14 covariance structures."""
