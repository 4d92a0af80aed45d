"""n_s and r from a potential, to first order in slow roll. The field x is in reduced Planck masses."""

from collections.abc import Callable

import numpy as np
from scipy.integrate import solve_ivp

from evidencesens.arrays import Floats

Potential = Callable[[Floats], Floats]

# The last e-folds are the quickest, so the field is followed in ln(N + this).
EARLIEST = 0.01


def predictions(potential: Potential, e_folds: Floats, slow: Floats, fast: Floats) -> tuple[Floats, Floats]:
    """n_s and r at `e_folds` before the end of inflation, which lies between the fields `slow` and `fast`.

    With g = V'/V, the Hubble flow functions are e1 = g^2 / 2 and e2 = -2 g'. Inflation ends at e1 = 1.
    """

    def slope(x: Floats) -> Floats:
        # A step along the imaginary axis gives the derivative with no cancellation.
        value = potential(x + 1e-20j)  # type: ignore[arg-type]
        return 1e20 * value.imag / value.real

    slow, fast, e_folds = np.broadcast_arrays(slow, fast, e_folds)
    for _ in range(30):
        middle = (slow + fast) / 2
        has_ended = slope(middle) ** 2 > 2
        slow, fast = np.where(has_ended, slow, middle), np.where(has_ended, middle, fast)

    span = np.log1p(e_folds / EARLIEST)
    uphill = solve_ivp(
        lambda t, x: slope(x) * span * EARLIEST * np.exp(t * span),
        (0, 1),
        slow,
        t_eval=[1],
        rtol=1e-6,
        atol=1e-12,
    )
    x = uphill.y[:, -1]
    first, second = slope(x) ** 2 / 2, (slope(x * (1 - 1e-5)) - slope(x * (1 + 1e-5))) / (1e-5 * x)
    return 1 - 2 * first - second, 16 * first
