"""L-BFGS over a metric, with a history of its steps."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize

from .kernel import form_of, prune, weights_of
from .validation import Array

#: From a metric to its loss, its gradient and, if it likes, more to note.
Loss: TypeAlias = Callable[
    [Array], tuple[float, Array] | tuple[float, Array, dict[str, float]]
]

EXPONENTS = (-30, 12)  # the range of w in 10^w; past it, floats under- or overflow
LINE_STEPS = 12  # a line search that needs more has met rounding noise
FLAT = 1e-2  # a gradient under this excuses a line search that failed


class Optimizer:
    """Run the descents of one fit, and keep their history.

    Parameters
    ----------
    max_iter : int, default=500
        The most iterations of each descent.
    on_step : callable, optional
        Called with no arguments after each iteration.

    Attributes
    ----------
    history : list of dict
        One row for each call of `note`.
    converged : bool
        False once a descent has stopped short of a minimum.
    """

    def __init__(
        self, max_iter: int = 500, on_step: Callable[[], object] | None = None
    ) -> None:
        self.max_iter = max_iter
        self.on_step = on_step
        self.history: list[dict[str, str | float]] = []
        self.converged = True

    def note(self, stage: str, loss: float, metric: Array, **more: float) -> None:
        """Add a row to the history. Override this to watch the metric move.

        The row holds the name `stage`, the `loss` of `metric`, and any `more` items.
        """
        size = int(np.count_nonzero(weights_of(prune(metric))))
        self.history.append({"stage": stage, "loss": loss, "n_features": size, **more})
        if self.on_step is not None:
            self.on_step()

    def descend(
        self,
        loss: Loss,
        start: Array,
        *,
        log: bool = False,
        tol: float = 1e-6,
        report: Callable[[float, Array], None] | None = None,
    ) -> Array:
        """Minimise a loss, and return the metric that it reaches.

        Parameters
        ----------
        loss : callable
            From a metric to its loss and gradient and, if it likes, a dict for `note`.
        start : ndarray of shape (d,) or (k, d)
            Weights, which stay non-negative as theta = u^2, or a projection.
        log : bool, default=False
            Search over the paper's theta = 10^w instead.
        tol : float, default=1e-6
            Stop when an iteration lowers the loss by less than this.
        report : callable, optional
            Given the loss and the metric at each iteration, in place of `note`.

        Returns
        -------
        ndarray, in the shape of `start`
        """
        unit = np.abs(start).max()  # L-BFGS takes a first step of length 1
        power = form_of(start).power
        details: dict[str, float] = {}  # of the latest evaluation

        def decode(x: Array) -> tuple[Array, Array]:
            """Return the metric at x, and its derivative by x."""
            x = x.reshape(start.shape)
            if log:
                theta = unit * 10 ** np.clip(x, *EXPONENTS)
                return theta, np.log(10) * theta
            return unit * x**power, unit * power * x ** (power - 1)

        def function(x: Array) -> tuple[float, Array]:
            metric, slope = decode(x)
            value, gradient, *more = loss(metric)
            details.update({"loss": value} | dict(*more))
            return value, (gradient * slope).ravel()

        def callback(x: Array) -> None:
            if report is None:
                self.note("descend", metric=decode(x)[0], **details)
            else:
                report(details["loss"], decode(x)[0])

        x = start.ravel() / unit
        least = 10.0 ** EXPONENTS[0]
        x = np.log10(np.maximum(x, least)) if log else x ** (1 / power)
        options = {"maxiter": self.max_iter, "ftol": tol, "gtol": 1e-7}
        search = partial(minimize, jac=True, method="L-BFGS-B", callback=callback)
        result = search(function, x, options=options | {"maxls": LINE_STEPS})
        excused = result.status == 2 and np.abs(result.jac).max() < FLAT
        self.converged &= bool(result.success or excused)
        found = decode(result.x)[0]
        return found if found.any() else start  # all weights 0 is no metric
