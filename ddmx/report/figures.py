"""Figures as files."""

import io
from collections.abc import Iterable
from typing import Any

from ddmx.report.items import Figure

# Without dates and random ids, the same figure is always the same file.
METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
SETTINGS: Any = {"svg.hashsalt": "ddmx", "pdf.fonttype": 42}


def render(item: Figure, formats: Iterable[str]) -> dict[str, bytes]:
    """Return the figure in each format, and release it from pyplot if it came from there."""
    import matplotlib

    figure, files = item.figure, {}
    with matplotlib.rc_context(SETTINGS):
        for suffix in dict.fromkeys(formats):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=200, metadata=METADATA[suffix])
            files[suffix] = buffer.getvalue()
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        pyplot.close(figure)
    return files
