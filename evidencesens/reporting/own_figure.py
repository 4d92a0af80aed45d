"""A figure that pyplot does not know of, and that a notebook shows all the same. Importing this loads matplotlib."""

import io

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter


class OwnFigure(Figure):
    def draw(self, renderer: RendererBase) -> None:
        """Only an axis with a factor such as 10^-9 needs mathematics, which is slow to parse. The digits look alike."""
        for axis in (axis for ax in self.axes for axis in (ax.xaxis, ax.yaxis)):
            if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
                formatter.set_locs(axis.get_majorticklocs().tolist())
                formatter.set_useMathText(bool(formatter.get_offset()))
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=130)
        return stream.getvalue()
