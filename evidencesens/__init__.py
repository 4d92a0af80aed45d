"""How much does the Bayesian evidence depend on the prior? Answered from the chain that you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evidencesens.version import VERSION

# Imported on first use, so that the command line starts without numpy.
if TYPE_CHECKING:
    from evidencesens.analyses.compare import compare as compare
    from evidencesens.analyses.evidence import evidence as evidence
    from evidencesens.analyses.export import export as export
    from evidencesens.analyses.fisher import fisher as fisher
    from evidencesens.analyses.hyper.density_ratios import hyper as hyper
    from evidencesens.analyses.info import info as info
    from evidencesens.analyses.models import models as models
    from evidencesens.analyses.points import points as points
    from evidencesens.analyses.population.hyper_likelihood import population as population
    from evidencesens.analyses.power import power as power
    from evidencesens.analyses.rerun import write_rerun as write_rerun
    from evidencesens.analyses.sweep import sweep as sweep
    from evidencesens.analyses.tension import tension as tension
    from evidencesens.batching.batch import batch as batch
    from evidencesens.errors import InputError as InputError
    from evidencesens.example import example_chain as example_chain
    from evidencesens.reading import import_ as import_
    from evidencesens.reading import read as read
    from evidencesens.reporting.appendix import report as report
    from evidencesens.reporting.model_plots import plot_models as plot_models
    from evidencesens.reporting.prior_plots import plot_evidences as plot_evidences
    from evidencesens.reporting.prior_plots import plot_posteriors as plot_posteriors
    from evidencesens.reporting.prior_plots import plot_ranking as plot_ranking
    from evidencesens.reporting.scan_plots import plot_hyper as plot_hyper
    from evidencesens.reporting.scan_plots import plot_sweep as plot_sweep
    from evidencesens.run import Run as Run

__version__ = VERSION

_HOMES = {
    "InputError": "errors",
    "Run": "run",
    "batch": "batching.batch",
    "compare": "analyses.compare",
    "evidence": "analyses.evidence",
    "example_chain": "example",
    "fisher": "analyses.fisher",
    "export": "analyses.export",
    "hyper": "analyses.hyper.density_ratios",
    "import_": "reading",
    "info": "analyses.info",
    "models": "analyses.models",
    "tension": "analyses.tension",
    "plot_evidences": "reporting.prior_plots",
    "plot_hyper": "reporting.scan_plots",
    "plot_models": "reporting.model_plots",
    "plot_posteriors": "reporting.prior_plots",
    "plot_ranking": "reporting.prior_plots",
    "plot_sweep": "reporting.scan_plots",
    "points": "analyses.points",
    "population": "analyses.population.hyper_likelihood",
    "power": "analyses.power",
    "read": "reading",
    "report": "reporting.appendix",
    "write_rerun": "analyses.rerun",
    "sweep": "analyses.sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if not isinstance(found, type) and name != "example_chain":
        found = import_module(f"{__name__}.public").guarded(found)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
