"""`cached_property` with no lock, as it is from Python 3.12 on.

In 3.11 all instances of a class share one lock. Fits on several threads would wait for each other,
and a process forked while another thread held it would wait for ever.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        def __init__(self, method):
            self._method, self.__doc__ = method, method.__doc__

        def __set_name__(self, owner, name):
            self._name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._method(instance))
