"""A figure that pyplot does not know of, and that a notebook shows all the same. Importing this loads matplotlib."""

import io

from matplotlib.figure import Figure


class OwnFigure(Figure):
    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=130)
        return stream.getvalue()
