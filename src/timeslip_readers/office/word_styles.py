"""How Word text looks once its named styles, and the styles that they are based on, are applied."""

import re
from functools import cache
from typing import Any

from timeslip_readers.office.elements import attributes, find, find_all, name_of, setting
from timeslip_readers.styles import HEIGHTS, Style

Settings = dict[str, str]
_TOGGLES = ("strike", "vanish")  # which a second style switches off again, as italics within italics
_OFF = ("0", "false", "off")
_POINTS_IN = {"": 0.5, "pt": 1, "mm": 72 / 25.4, "cm": 72 / 2.54, "in": 72, "pc": 12, "pi": 12}
_LEAST_SHIFT = 2  # in points; less only aligns the text


class Styles:
    def __init__(self, root: Any) -> None:
        self._defaults = _settings(find(root, "docDefaults/rPrDefault/rPr"))
        self._by_id = {}
        self._default_ids = {}
        self._of_style = cache(self._inherit)
        for style in find_all(root, "style"):
            given = attributes(style)
            self._by_id[given.get("styleId")] = style
            if given.get("default", "0") not in _OFF:
                self._default_ids[given.get("type")] = given.get("styleId", "")

    def lineage(self, style_id: str) -> list[Any]:
        """A style, then the one that it is based on, and so on."""
        styles: list[Any] = []
        while style_id in self._by_id and self._by_id[style_id] not in styles:
            styles.append(self._by_id[style_id])
            style_id = setting(styles[-1], "basedOn")
        return styles

    def paragraph_style(self, paragraph: Any) -> str:
        return setting(paragraph, "pPr/pStyle") or self._default_ids.get("paragraph", "")

    def settings(self, run: Any) -> Settings:
        """Those of a run, or of a paragraph's mark if given the paragraph's properties."""
        table = next(run.iterancestors("{*}tbl"), None)
        paragraph = next(run.iterancestors("{*}p"), None)
        style_ids = (setting(table, "tblPr/tblStyle"), self.paragraph_style(paragraph), setting(run, "rPr/rStyle"))
        settings = dict(self._defaults)
        for style_id in style_ids:
            for name, value in self._of_style(style_id).items():
                if name not in _TOGGLES:
                    settings[name] = value
                elif value not in _OFF:
                    settings[name] = "off" if is_set(settings, name) else "on"
        for properties in find_all(run, "rPr"):  # a run of an equation has two
            settings.update(_settings(properties))
        return settings

    def _inherit(self, style_id: str) -> Settings:
        settings: Settings = {}
        for style in reversed(self.lineage(style_id)):
            settings.update(_settings(find(style, "rPr")))
        return settings


def _settings(properties: Any) -> Settings:
    settings = {}
    for child in find_all(properties, "*"):
        given = attributes(child)
        if name_of(child) != "rFonts":
            settings[name_of(child)] = given.get("val", "on")
        elif "asciiTheme" in given:
            settings["font"] = ""
        elif "ascii" in given:
            settings["font"] = given["ascii"]
    return settings


def is_set(settings: Settings, name: str) -> bool:
    return settings.get(name, "off") not in _OFF


def style_of(settings: Settings) -> Style:
    style = HEIGHTS.get(settings.get("vertAlign", "")) or _shift(settings.get("position", ""))
    if is_set(settings, "strike") or is_set(settings, "dstrike"):
        style |= Style.STRUCK
    return style


def _shift(position: str) -> Style:
    """Text can also be moved up or down by a distance."""
    distance = re.fullmatch(r"(-?\d*\.?\d+)(pt|mm|cm|in|pc|pi|)", position)
    if not distance:
        return Style.PLAIN
    points = float(distance[1]) * _POINTS_IN[distance[2]]
    if points >= _LEAST_SHIFT:
        return Style.RAISED
    if points <= -_LEAST_SHIFT:
        return Style.LOWERED
    return Style.PLAIN
