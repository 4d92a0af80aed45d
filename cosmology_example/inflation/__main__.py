"""python -m cosmology_example.inflation [FIGURE]: print the ranking, and draw it."""

import sys

import evidencesens as es
from cosmology_example.inflation.figure import draw
from cosmology_example.inflation.likelihood import chain
from cosmology_example.inflation.models import MODELS
from evidencesens.reporting import style

if __name__ == "__main__":
    run = chain()
    ranking = es.models(run, MODELS, reference="Starobinsky")
    print(ranking)
    style.save(draw(run, ranking), sys.argv[1] if sys.argv[1:] else "inflation.png", overwrite=True)
