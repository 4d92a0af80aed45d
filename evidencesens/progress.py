"""How a long job reports its steps, without printing anything itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

# A function that wraps the list of steps, as `tqdm` and `rich.progress.track` do. The default is `iter`.
Progress = Callable[[Sequence[Any]], Iterable[Any]]
