import heapq

import numpy as np
import pytest

from evidencesens.audit.sampler_checks import insertion_ranks
from tests.audit.made import made, only, spoils

LIVE = 200


def run(lazy=0.0, prior="a ~ uniform(-20, 20)", seed=0):
    """Exact nested sampling of a standard normal, but for a share `lazy` of new points that hug the contour."""
    rng = np.random.default_rng(seed)
    live = [(-radius, -np.inf) for radius in 20 * rng.random(LIVE)]
    heapq.heapify(live)
    dead = []
    for shrink in 1 - rng.random(10 * LIVE) * np.where(rng.random(10 * LIVE) < lazy, 0.02, 1):
        edge = live[0][0]
        dead.append(heapq.heapreplace(live, (edge * shrink, -0.5 * (edge * edge))))
    radius, birth = np.array(dead + sorted(live)).T
    log_l = -0.5 * radius**2
    x = (radius * rng.choice([-1, 1], len(radius)))[:, None]
    return made(x, log_l, prior, "nested", log_birth=birth, log_weights=log_l + np.log(-radius))


def test_ranks_match_a_direct_count():
    samples = run()
    death, birth = samples.log_likelihood, samples.log_birth
    new = np.argsort(birth)[LIVE:]
    counted = [np.sum((birth <= birth[i]) & (death > birth[i]) & (death < death[i])) for i in new]
    assert np.floor(LIVE * insertion_ranks(death, birth)).tolist() == counted


@pytest.mark.parametrize(("lazy", "expected"), [(0, []), (0.1, ["nothing"]), (0.5, ["everything"])])
def test_unfair_insertions_warn_and_gross_ones_refuse(lazy, expected):
    assert [spoils(run(lazy, seed=seed)) for seed in range(3)] == [expected] * 3


def test_the_first_live_points_show_a_wrong_prior():
    finding = only(run(prior="a ~ uniform(-20, 100)"))
    assert (finding.spoils, finding.parameters) == ("parameters", ("a",))
