"""Stating the prior of a chain that cannot be read in full without it."""

import numpy as np

from evidencesens.io.original_prior import UNIT_CUBE, with_prior
from evidencesens.samples import Samples, Source


def test_the_unit_cube_warning_goes_with_its_mark_however_it_is_worded():
    source = Source(
        "nautilus", warnings=("the wording of some other release", "a later one"), details=UNIT_CUBE
    )
    unit = np.linspace(0.1, 0.9, 5)
    samples = Samples({"u_x": unit, "u_y": unit}, ("u_x", "u_y"), np.zeros(5), "independent", source)

    partly = with_prior(samples, "x ~ uniform(0, 2)")
    assert partly.source.warnings == source.warnings

    wholly = with_prior(partly, "y ~ uniform(0, 4)")
    assert (wholly.source.warnings, wholly.source.details) == (("a later one",), {})
    np.testing.assert_allclose(wholly.columns["y"], 4 * unit)
