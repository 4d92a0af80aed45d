"""The small chain that ships with the package."""

from pathlib import Path


def example_chain() -> Path:
    """A store of 6,000 Cobaya rows on the BICEP2/Keck + Planck likelihood, with r uniform on [0, 0.5].

    Returns
    -------
    Path
        The store, which any function takes as its chain.

    Examples
    --------
    >>> es.read(es.example_chain()).samples.n_rows
    6000
    """
    return Path(__file__).with_name("bkp.h5")
