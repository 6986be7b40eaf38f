"""The warnings that minorant gives. Bad input raises a plain `ValueError`."""


class MinorantWarning(UserWarning):
    """Base class of every warning, for use in warning filters."""


class ConvergenceWarning(MinorantWarning):
    """A fit stopped before it reached a maximum."""


class DegeneracyWarning(MinorantWarning):
    """A component of the returned fit has collapsed, or rests on too few rows."""


class DataWarning(MinorantWarning):
    """The data was read, or is used, in a way that the caller may not expect."""


class IdentifiabilityWarning(MinorantWarning):
    """The data cannot determine some parameters, or they lie on a boundary."""
