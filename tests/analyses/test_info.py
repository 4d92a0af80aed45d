import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from evidencesens.analyses.info import info
from evidencesens.messages import for_command_line
from evidencesens.reporting.run_views import info_view
from evidencesens.samples import SamplerEvidence
from evidencesens.tables.as_terminal import renderable
from tests.audit.made import chains_of, made, normal, paths
from tests.conftest import ROOT


def screen(result):
    console = Console(width=200, record=True)
    console.print(renderable([part.with_text(for_command_line) for part in info_view(result)]))
    return console.export_text()


def test_the_figures_are_those_of_the_weighted_rows_after_burn_in():
    walks = paths(4, 3000, 2, tau=4, start=40)
    samples = chains_of(walks, units={"a": "eV"}, scales={"b": 0.01})
    result = info(samples, prior="a ~ uniform(-50, 50); b ~ uniform(-50, 50)", burn_in=100)
    assert (result.rows, result.chains, result.burn_in_rows, result.distinct_rows) == (12000, 4, 400, 11600)
    assert result.effective_rows == pytest.approx(11600 / 4, rel=0.2)
    assert result.sampled[0].mean == pytest.approx(walks[:, 100:, 0].mean())
    assert result.sampled[1].sd == pytest.approx(walks[:, 100:, 1].std())
    assert result.evidence_obstacle is None
    shown = screen(result)
    for text in ("uniform(-50, 50)", "eV", "stored x 0.01", "4 chains", "R-hat 1.00", "nothing is missing"):
        assert text in shown
    x = normal(5000, 1)
    tilted = info(made(x, -0.5 * (x[:, 0] - 0.5) ** 2, log_weights=0.5 * x[:, 0]))
    assert tilted.sampled[0].mean == pytest.approx(0.5, abs=0.05)


def test_a_missing_prior_shows_what_to_type():
    shown = screen(info(made(normal(500, 2), prior="a ~ uniform(-9, 9)")))
    assert "not stated" in shown
    assert '--prior "b ~ uniform(LO, HI)"' in shown


def test_chains_that_disagree_get_ranges_and_no_means():
    result = info(chains_of(paths(2, 500, 1) + np.array([-3, 3])[:, None, None]))
    assert result.sampled[0].mean is None
    assert result.withheld
    assert "not converged" in screen(result)
    assert "mean" not in screen(result)


def test_json_is_strict():
    own = SamplerEvidence(-3.5, float("nan"), "zero prior")
    result = info(made(normal(500, 2), sampler_evidence=own, missing=("tau",)))
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (data["sampler_log_z"], data["sampler_log_z_err"]) == (-3.5, None)
    assert data["sampled"][1]["name"] == "b"
    assert data["findings"][0]["spoils"] == "values"
    assert set(data["findings"][0]) == {"message", "spoils", "parameters", "code"}
    assert data["findings"][0]["message"] in data["warnings"]
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    assert "-3.5" in screen(result)


def test_names_are_not_markup():
    x = normal(500, 2)
    columns = {"[red]a[/b]": x[:, 0], ":smile:": x[:, 1]}
    shown = screen(info(replace(made(x, prior=""), columns=columns, sampled=("[red]a[/b]",))))
    assert all(name in shown for name in columns)


def test_the_example_is_described_without_the_slow_imports():
    code = (
        "import sys, evidencesens as es, evidencesens.reporting.run_views;"
        "print(es.info('chains/bkp_uniform_r/bkp').evidence_obstacle, {'torch', 'scipy.stats'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout == "None set()\n"
