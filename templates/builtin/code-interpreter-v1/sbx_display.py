"""An IPython extension that adds the data of frames, charts, lists and dictionaries to results, and shows images."""

import functools
import importlib
import io
import json
import math
import os
import random
import sys
from typing import Any

import sbx_charts
from IPython.core.formatters import BaseFormatter
from IPython.display import display
from traitlets import ObjectName, Unicode

# Above this many cells or items, a result has only its text and its HTML.
MAX_ITEMS = 1_000_000


class DataFormatter(BaseFormatter):
    format_type = Unicode("application/vnd.sbx.data+json")
    print_method = ObjectName("_repr_sbx_data_")
    _return_type = dict


class ChartFormatter(BaseFormatter):
    format_type = Unicode("application/vnd.sbx.chart+json")
    print_method = ObjectName("_repr_sbx_chart_")
    _return_type = dict

    def lookup(self, obj: Any) -> Any:
        # A registration would not last: the inline backend takes figures out of every formatter when it starts.
        figures = sys.modules.get("matplotlib.figure")
        if figures and isinstance(obj, figures.Figure):
            return chart
        raise KeyError(type(obj))


def columns(frame: Any) -> dict[str, list[Any]] | None:
    if frame.size > MAX_ITEMS:
        return None
    data = {str(name): column.tolist() for name, column in frame.items()}
    if is_large(*data.values()):
        return None
    return {name: [cell(value) for value in column] for name, column in data.items()}


def is_large(*values: Any) -> bool:
    """Counts the items at every depth, and those of arrays."""
    pending, count = list(values), 0
    while pending and count <= MAX_ITEMS:
        value = pending.pop()
        if isinstance(value, list | tuple | dict):
            if (count := count + len(value)) <= MAX_ITEMS:
                items = value.values() if isinstance(value, dict) else value
                pending += [item for item in items if not isinstance(item, str | int | float)]
        elif hasattr(type(value), "tolist"):
            count += math.prod(getattr(value, "shape", ()))
    return count > MAX_ITEMS


def cell(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    if value is None or value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    if isinstance(value, str | int):
        return value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    copy = as_json(value)
    return str(value) if copy is None else copy


def as_json(value: Any) -> Any:
    """Gives a copy of value that is plain JSON, or None if there is none."""
    try:
        if is_large(value):
            return None
        return json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
    except (TypeError, ValueError, AttributeError, RecursionError):
        return None


def chart(figure: Any) -> dict[str, Any] | None:
    try:
        return sbx_charts.of_figure(figure)
    except Exception:  # noqa: BLE001
        # Figures are of endless kinds, and the picture must arrive whatever this makes of one.
        return None


def show_images() -> None:
    """Makes a result of each image that Pillow is to show, or that the cell's own code saves to a path."""
    from PIL.Image import Image

    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Image, fp: Any, *args: Any, **kwargs: Any) -> None:
        save(image, fp, *args, **kwargs)
        if isinstance(fp, str | os.PathLike) and sys._getframe(1).f_globals.get("__name__") == "__main__":
            show(image)

    def show(image: Image, title: str | None = None) -> None:
        display(image)  # type: ignore[no-untyped-call]

    Image.save = save_and_show  # type: ignore[method-assign, assignment]
    Image.show = show  # type: ignore[method-assign, assignment]


def preload() -> None:
    """Loads what the first data frame and the first chart would."""
    pandas, pyplot = importlib.import_module("pandas"), importlib.import_module("matplotlib.pyplot")
    pandas.DataFrame({"a": [1.0]})._repr_html_()
    figure = pyplot.figure()
    figure.gca().plot([0, 1])
    figure.savefig(io.BytesIO())
    pyplot.close(figure)


def reseed() -> None:
    """Parts a kernel from the others that were restored from the same capture."""
    random.seed()
    if generator := sys.modules.get("numpy.random"):
        generator.seed()


def load_ipython_extension(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    data, charts = DataFormatter(parent=shell.display_formatter), ChartFormatter(parent=shell.display_formatter)
    for formatter in (data, charts):
        formatters[formatter.format_type] = formatter
        shell.display_formatter.active_types.append(formatter.format_type)
    for module in ("pandas", "pandas.core.frame"):
        data.for_type_by_name(module, "DataFrame", columns)  # type: ignore[no-untyped-call]
    for kind in (list, dict):
        formatters["application/json"].for_type(kind, as_json)
    show_images()
