"""A chart's data, from the copy that Office keeps beside the drawing."""

from collections.abc import Iterator
from typing import Any

from timeslip_readers.content import CHART, Miss
from timeslip_readers.office import number_formats
from timeslip_readers.office.elements import attributes, find, find_all, is_on, name_of, setting

Points = dict[int, str]  # by position; an empty point is not stored
_LONGEST_GAP = 1000  # bounds the columns that a series can claim without filling them
_GENERAL = "General"


def rows(chart: Any, miss: Miss) -> Iterator[str]:
    """Titles taken from cells, then each series: its name, a row of categories, and its values under them."""
    for title in chart.iter("{*}title"):
        yield _name(title)
    all_series = find_all(chart, "chart/plotArea/*/ser")
    if not all_series:
        miss(CHART)
    for series in all_series:
        yield _name(series)
        table = _table(series, is_on(chart, "date1904"), miss)
        declared = max((int(count.get("val", 0)) for count in series.iter("{*}ptCount")), default=0)
        columns = set(range(min(declared, _LONGEST_GAP))).union(*table)
        for points in table:
            yield " | ".join(points.get(column, "") for column in sorted(columns))


def _name(element: Any) -> str:
    return " ".join(value.text or "" for value in element.iterfind("{*}tx//{*}v"))


def _table(series: Any, date1904: bool, miss: Miss) -> list[Points]:
    table: list[Points] = []
    for source in series:
        if name_of(source) not in ("cat", "xVal", "val", "yVal", "bubbleSize"):
            continue
        if source.find(".//{*}f") is not None and source.find(".//{*}pt") is None:
            miss(CHART)  # only the address of its cells was saved
        table += map(_texts, reversed(source.findall(".//{*}lvl")))
        table += map(_texts, source.iter("{*}strCache", "{*}strLit"))
        for cache in source.iter("{*}numCache", "{*}numLit"):
            table.append(_numbers(cache, source, date1904))
    return table


def _texts(cache: Any) -> Points:
    return {int(point.get("idx")): " ".join(point.findtext("{*}v", "").split()) for point in find_all(cache, "pt")}


def _numbers(cache: Any, source: Any, date1904: bool) -> Points:
    points = _texts(cache)
    of_cells = cache.findtext("{*}formatCode") or _GENERAL
    of_chart = _format_set_in_chart(source, of_cells)
    for point in find_all(cache, "pt"):
        position = int(point.get("idx"))
        try:
            value = float(points[position])
        except ValueError:  # such as #N/A, which is shown as it is
            continue
        code = of_chart or point.get("formatCode") or of_cells
        points[position] = number_formats.shown(value, code, date1904=date1904).strip()
    return points


def _format_set_in_chart(source: Any, of_cells: str) -> str:
    """An axis or the labels on a series may show numbers otherwise than the cells that they come from."""
    series = source.getparent()
    plot = series.getparent()
    if name_of(source) in ("val", "yVal"):
        for labels in find_all(series, "dLbls") + find_all(plot, "dLbls"):
            if is_on(labels, "showVal"):
                return _own_format(labels)
    if name_of(source) not in ("cat", "xVal") or of_cells != _GENERAL:
        return ""
    for axis in plot.itersiblings("{*}catAx", "{*}dateAx", "{*}valAx"):
        if setting(axis, "axId") == setting(plot, "axId"):
            if name_of(axis) == "dateAx":
                return _own_format(axis) or "yyyy-mm-dd"
            return _own_format(axis)
    return ""


def _own_format(element: Any) -> str:
    given = attributes(find(element, "numFmt"))
    if given.get("sourceLinked") in ("1", "true") or given.get("formatCode") == _GENERAL:
        return ""
    return given.get("formatCode", "")
