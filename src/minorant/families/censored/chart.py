"""The coordinates of a Newton step, in which the ridges of the likelihood are nearly straight."""

from typing import NamedTuple

import numpy as np

from minorant.params.trees import Array


class Chart(NamedTuple):
    """Around `centre` (C, p), a `theta` has the coordinates (u, log scale), or with p = 1 itself.

    u is (location − `pivot`)/scaleᵖᵒʷᵉʳ, in units that make it a number of scales at the centre.
    For a normal law that is the natural parameter, which alone matters far from the location.
    """

    centre: Array
    pivot: Array  # (C,)
    power: int

    def _unit(self, x: Array) -> Array:
        return np.exp(self.power * x[:, 1] + (1 - self.power) * self.centre[:, 1])

    def to_free(self, theta: Array) -> Array:
        if theta.shape[1] == 1:
            return theta
        return np.column_stack([(theta[:, 0] - self.pivot) / self._unit(theta), theta[:, 1]])

    def from_free(self, free: Array) -> Array:
        if free.shape[1] == 1:
            return free
        return np.column_stack([self.pivot + free[:, 0] * self._unit(free), free[:, 1]])

    def derivatives(self, jets: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian at the centre, from the kernels' derivatives (C, 5)."""
        m, s, mm, ms, ss = jets.T
        if self.centre.shape[1] == 1:
            return m[:, None], mm[:, None, None]
        lever = self.power * self.to_free(self.centre)[:, 0]
        cross = ms + lever * mm + self.power * m
        hessian = np.column_stack([mm, cross, cross, ss + lever * (ms + cross)])
        return np.column_stack([m, s + lever * m]), hessian.reshape(-1, 2, 2)

    def in_theta(self, gradient: Array, free: Array) -> Array:
        """A gradient in the coordinates at `free`, as one in `theta`."""
        if free.shape[1] == 1:
            return gradient
        u, s = gradient.T
        return np.column_stack([u / self._unit(free), s - self.power * free[:, 0] * u])
