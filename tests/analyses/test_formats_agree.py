"""One known posterior, written in every format, gives one ln Z."""

import pytest

import evidencesens as es
from tests.fixtures import object_formats, text_formats
from tests.fixtures.generate.posterior import LOG_Z
from tests.toys import assert_within

FIXTURES = [*text_formats.FIXTURES, *object_formats.FIXTURES]


@pytest.mark.parametrize(
    ("path", "options", "prior"), FIXTURES, ids=[str(f[0].relative_to(text_formats.HERE)) for f in FIXTURES]
)
def test_ln_z_directly_and_through_the_store(path, options, prior, tmp_path):
    run = es.import_(path, tmp_path / "run.h5", fit=True, prior=prior, **options)
    result = es.evidence(run)
    assert_within(result.log_z, result.log_z_err, LOG_Z, most=0.01)
    stored = es.evidence(tmp_path / "run.h5")
    assert (stored.log_z, stored.log_z_err, stored.prior) == (result.log_z, result.log_z_err, result.prior)


def test_a_prior_ten_times_as_wide_is_contradicted_by_the_first_live_points():
    path, options, prior = object_formats.FIXTURES[0]
    result = es.evidence(path, prior=prior.replace("uniform(0, 0.5)", "uniform(0, 5)"), **options)
    assert result.log_z is None
    assert "first live points" in result.reason
