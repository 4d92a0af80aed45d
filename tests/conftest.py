import importlib
import json
import os
import pkgutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session", autouse=True)
def whole_package():
    """Hypothesis draws on the constants of whatever source is loaded, so load it all: runs then repeat exactly."""
    import evidencesens

    for module in pkgutil.walk_packages(evidencesens.__path__, "evidencesens."):
        importlib.import_module(module.name)


@pytest.fixture(scope="session", autouse=True)
def no_wording_is_dropped():
    """An f-string keeps only the Python wording of a message, so the package must never put one in an f-string."""
    from evidencesens.messages import Message, for_command_line, for_python

    def checked(message, spec):
        caller = sys._getframe(1).f_globals["__name__"]
        assert not caller.startswith("evidencesens") or for_python(message) == for_command_line(message), (
            f"{caller} formats a Message: join it with + or joined()"
        )
        return format(for_python(message), spec)

    Message.__format__ = checked
    yield
    del Message.__format__


@pytest.fixture(scope="session")
def corpus():
    """Published chains, which may not be redistributed and so live outside the repository."""
    folder = Path(os.environ.get("EVIDENCESENS_CORPUS") or ROOT.parent / "shared" / "corpus")
    if not folder.is_dir():
        pytest.skip("no corpus of published chains: set EVIDENCESENS_CORPUS to its folder")
    return folder


@pytest.fixture(scope="session")
def bkp():
    """The example's uniform-prior chain, with whatever flows earlier tests have fitted to it."""
    import evidencesens as es

    return es.read(ROOT / "chains" / "bkp_uniform_r" / "bkp")


@pytest.fixture(scope="session")
def bkp_truth():
    """ln Z and the limit on r by quadrature of the real likelihood, by the text of the prior."""
    return json.loads((ROOT / "chains" / "runs.json").read_text())["quadrature"]
