"""Reads the data back out of a matplotlib figure.

matplotlib is imported where it is used, so that a kernel that draws nothing starts without it.
"""

import math
import re
from collections.abc import Callable
from typing import Any

Chart = dict[str, Any]
# Turns a coordinate into what was plotted: a number, a time or a category.
Reader = Callable[[float], float | str]

# Above this many points, a figure has only its picture.
MAX_POINTS = 200_000
UNIT = re.compile(r"\(([^()]+)\)\s*$|\[([^\[\]]+)\]\s*$")


def of_figure(figure: Any) -> Chart | None:
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    points = sum(len(line.get_xydata()) for axes in plots for line in axes.lines)
    points += sum(len(group.get_offsets()) for axes in plots for group in axes.collections)
    if not plots or points > MAX_POINTS:
        return None
    title = figure.get_suptitle() or None
    if len(plots) > 1:
        return {"type": "superchart", "title": title, "elements": [of_axes(axes) for axes in plots]}
    chart = of_axes(plots[0])
    return chart | {"title": chart["title"] or title}


def of_axes(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    if axes.name == "rectilinear":
        # Boxes are drawn with lines, and so are the error bars of bars.
        for kind, read in (("pie", slices), ("bar", bars), ("box_and_whisker", boxes), ("scatter", dots), ("line", lines)):
            if elements := read(axes):
                chart = {"type": kind, "title": title, "elements": elements}
                if kind != "pie":
                    chart |= labels("x", axes.xaxis) | labels("y", axes.yaxis)
                if kind in ("scatter", "line"):
                    chart |= ticks("x", axes.xaxis) | ticks("y", axes.yaxis)
                return chart
    return {"type": "unknown", "title": title, "elements": []}


def labels(name: str, axis: Any) -> Chart:
    label = axis.get_label_text()
    unit = UNIT.search(label)
    return {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}


def tick_labels(axis: Any) -> dict[float, str]:
    places = [float(place) for place in axis.get_majorticklocs()]
    return dict(zip(places, axis.get_major_formatter().format_ticks(places)))


def scale(axis: Any) -> tuple[str, Reader]:
    from matplotlib import dates

    converter = type(axis.get_converter()).__name__
    if "Date" in converter:
        return "datetime", lambda value: dates.num2date(value).isoformat()  # type: ignore[no-untyped-call]
    if "Period" in converter:
        from pandas import Period  # type: ignore[import-untyped]

        return "datetime", lambda value: Period(ordinal=int(value), freq=axis.freq).start_time.isoformat()
    if "Category" in converter:
        names = {place: name for name, place in axis.units._mapping.items()}
        return "categorical", lambda value: names.get(value, float(value))
    return axis.get_scale(), float


def ticks(name: str, axis: Any) -> Chart:
    kind, read = scale(axis)
    marks = tick_labels(axis)
    return {f"{name}_scale": kind, f"{name}_ticks": [read(place) for place in marks], f"{name}_tick_labels": list(marks.values())}


def name_of(artist: Any, otherwise: str) -> str:
    label = artist.get_label()
    return str(label) if label and not label.startswith("_") else otherwise


def series(axes: Any, noun: str, found: list[tuple[Any, Any]]) -> list[Chart]:
    (_, x_of), (_, y_of) = scale(axes.xaxis), scale(axes.yaxis)
    return [
        {
            "label": name_of(artist, f"{noun} {i}"),
            "points": [[x_of(x), y_of(y)] for x, y in points if math.isfinite(x) and math.isfinite(y)],
        }
        for i, (artist, points) in enumerate(pair for pair in found if len(pair[1]))
    ]


def plotted(axes: Any) -> list[Any]:
    """Leaves out the rules of axhline and axvline, which are not in the data's coordinates."""
    return [line for line in axes.lines if line.get_transform() == axes.transData]


def lines(axes: Any) -> list[Chart]:
    return series(axes, "Line", [(line, line.get_xydata()) for line in plotted(axes)])


def dots(axes: Any) -> list[Chart]:
    from matplotlib.collections import PathCollection

    groups = [group for group in axes.collections if isinstance(group, PathCollection)]
    return series(axes, "Group", [(group, filled(group.get_offsets())) for group in groups])


def filled(points: Any) -> Any:
    return points.astype(float).filled(math.nan) if hasattr(points, "filled") else points


def slices(axes: Any) -> list[Chart]:
    from matplotlib.patches import Wedge

    return [
        # matplotlib works the angles out in single precision.
        {"label": wedge.get_label(), "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4), "radius": float(wedge.r)}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]


def namer(axis: Any) -> Callable[[float], str]:
    """Names a place on the axis along which bars or boxes stand."""
    from matplotlib.ticker import FixedLocator

    kind, read = scale(axis)
    marks = tick_labels(axis)
    if marks and (kind == "categorical" or isinstance(axis.get_major_locator(), FixedLocator)):
        # The bars of a group stand around their tick.
        return lambda place: marks[min(marks, key=lambda mark: abs(mark - place))]
    return lambda place: f"{place:g}" if read is float else str(read(place))


def bars(axes: Any) -> list[Chart]:
    from matplotlib.container import BarContainer

    elements = []
    for i, group in enumerate(c for c in axes.containers if isinstance(c, BarContainer)):
        lying = group.orientation == "horizontal"
        name = namer(axes.yaxis if lying else axes.xaxis)
        for bar in group.patches:
            value = float(bar.get_width() if lying else bar.get_height())
            if math.isfinite(value):
                elements.append({"label": name(bar.get_center()[int(lying)]), "group": name_of(group, f"Group {i}"), "value": value})
    return elements


def boxes(axes: Any) -> list[Chart]:
    """Nothing marks a box plot, so it is known by its outlines: each a closed path, with whiskers and a median."""
    from matplotlib.patches import PathPatch
    from numpy import asarray

    drawn = [(line, line.get_xydata().tolist()) for line in plotted(axes)]
    outlines = [asarray(patch.get_path().vertices).tolist() for patch in axes.patches if isinstance(patch, PathPatch)]
    outlines += [points for _, points in drawn if len(points) in (5, 11) and points[0] == points[-1]]
    strokes = [points for line, points in drawn if len(points) == 2 and line.get_linestyle() != "None"]
    marks = [point for line, points in drawn if line.get_linestyle() == "None" for point in points]
    for across, axis in enumerate((axes.xaxis, axes.yaxis)):
        found = [box(outline, strokes, marks, across, namer(axis)) for outline in outlines]
        if found and all(found):
            return found
    return []


def box(outline: Any, strokes: Any, marks: Any, across: int, name: Callable[[float], str]) -> Chart:
    along = 1 - across
    sides, ends = [point[across] for point in outline], [point[along] for point in outline]
    middle, low, high = (min(sides) + max(sides)) / 2, min(ends), max(ends)

    def centred(place: float) -> bool:
        return math.isclose(place, middle, abs_tol=1e-9)

    own = [(a, b) for a, b in strokes if centred((a[across] + b[across]) / 2)]
    whiskers = [b[along] for a, b in own if a[across] == b[across] and a[along] in (low, high)]
    crossing = [(abs(a[across] - b[across]), a[along]) for a, b in own if a[across] != b[across] and low <= a[along] <= high]
    if len(whiskers) != 2 or not crossing:
        return {}
    least, most = min(whiskers), max(whiskers)
    return {
        "label": name(middle),
        "min": least,
        "first_quartile": low,
        # The caps of the whiskers are narrower.
        "median": max(crossing)[1],
        "third_quartile": high,
        "max": most,
        "outliers": [mark[along] for mark in marks if centred(mark[across]) and not least <= mark[along] <= most],
    }
