"""Figures, colours, and text that shows users' names as they are."""

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError, import_extra, warn
from gramfit.report.plots.subject import Subject
from gramfit.support.tables import printable, width

# The other modules take matplotlib from here, where its absence gets a message on how to install.
plt: Any = import_extra("matplotlib.pyplot", "plot")
mpl = plt.matplotlib
if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure
else:
    Axes, Figure = plt.Axes, plt.Figure

# Okabe and Ito's colours for colour-blind readers, with a purple for their pale yellow. Each has a
# marker of its own too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#5D3A9B")
MARKERS = "os^DvPX*"
BLUE, VERMILION = COLOURS[:2]
GREY = "#595959"

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
SIZE = (7.0, 5.0)
# In characters.
MAX_NAME_WIDTH, LEGEND_WIDTH, CAPTION_WIDTH = 40, 64, 72
# Tried first when the usual font lacks a character; then every other installed font.
GOOD_FONTS = ("Noto Sans CJK KR", "NanumGothic", "Malgun Gothic", "Apple SD Gothic Neo")


def new_figure(size: tuple[float, float] = SIZE) -> Figure:
    figure = plt.figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    return figure


def panels(ax: Any, count: int = 1, size: tuple[float, float] = SIZE) -> list[Axes]:
    """The user's axes, or those of a new figure whose every panel has this size."""
    if ax is None:
        n_columns = count if count <= 3 else 2 if count == 4 else 3
        n_rows = math.ceil(count / n_columns)
        figure = new_figure((size[0] * n_columns, size[1] * n_rows))
        return [figure.add_subplot(n_rows, n_columns, at + 1) for at in range(count)]
    axes = list(np.ravel(ax))
    if len(axes) != count or any(getattr(one, "name", "3d") == "3d" for one in axes):
        wanted = "one set of" if count == 1 else f"a list of {count}"
        raise GramfitError(f"for this picture, ax must be {wanted} 2-D matplotlib axes")
    return axes


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # by way of a subfigure, if the axes are in one


def label(ax: Any, title: str, caption: Sequence[str] = (), **axis_names: str) -> None:
    """Set the title, the small print under it, and the names of the axes x, y and z."""
    small_print = "; ".join(filter(None, caption))
    small_print = small_print[:1].upper() + small_print[1:]
    # Lines break only between clauses.
    clauses = small_print.replace(" ", "\xa0").replace(";\xa0", "; ")
    small_print = textwrap.fill(clauses, CAPTION_WIDTH, break_long_words=False).replace("\xa0", " ")
    lift = 18 if _has_offset(ax) else 6
    pad = lift + 2 + 12 * len(small_print.splitlines())
    ax.set_title(title, loc="left", pad=pad, **as_text(title))
    if small_print:
        place = {"xycoords": "axes fraction", "xytext": (0, lift), "textcoords": "offset points"}
        ax.annotate(small_print, (0, 1), size="small", color=GREY, **place, **as_text(small_print))
    for axis, name in axis_names.items():
        getattr(ax, f"set_{axis}label")(name, **as_text(name))
    if ax.name != "3d":
        ax.spines[["top", "right"]].set_visible(False)


def _has_offset(ax: Any) -> bool:
    """Whether matplotlib will put a power of ten, such as 1e7, on top of the y axis."""
    formatter = ax.yaxis.get_major_formatter()
    formatter.set_locs(ax.get_yticks())
    return ax.name != "3d" and bool(formatter.get_offset())


def label_3d(ax: Any, title: str, caption: Sequence[str], x: str, y: str, z: str) -> None:
    """`label`, with the room that matplotlib does not leave round 3-D axes."""
    label(ax, title, caption, x=x, y=y)
    ax.set_box_aspect(None, zoom=0.82)
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.labelpad = 2.5 * min(6, max(len(f"{value:g}") for value in axis.get_ticklocs()))
    # Long ticks would push the name of z off the figure, and matplotlib's own power of ten would
    # land on it.
    largest = np.abs(ax.get_zlim()).max()
    power = 0 if 1e-2 <= largest < 1e5 else 3 * math.floor(math.log10(largest) / 3)
    z += f" / 10{str(power).translate(SUPERSCRIPTS)}" if power else ""

    def tick(value: float, _: object = None) -> str:
        return minus(f"{value / 10.0**power:z.10g}")

    ax.zaxis.set_major_formatter(tick)
    longest = max(len(tick(value)) for value in ax.get_zticks())
    ax.tick_params(axis="z", pad=1.5 * longest)
    ax.zaxis.set_rotate_label(False)
    ax.set_zlabel(z, labelpad=3.5 * longest, rotation=90, **as_text(z))


def minus(text: str) -> str:
    """With the minus sign that matplotlib's own ticks have."""
    return text.replace("-", "−")


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str = "", **place: Any) -> None:
    """Under the axes, where it hides no data."""
    widths = [6 + width(text) for _, text in entries]
    n_columns = len(entries) if sum(widths) <= LEGEND_WIDTH else max(1, LEGEND_WIDTH // max(widths))
    below = ax.transAxes + mpl.transforms.ScaledTranslation(0, -0.55, ax.figure.dpi_scale_trans)
    place = place or {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    # Labels are set afterwards, because matplotlib hides those that start with an underscore.
    handles = [handle for handle, _ in entries]
    box = ax.legend(handles, ["."] * len(entries), ncols=n_columns, frameon=False, **place)
    for shown, (_, text) in zip(box.get_texts(), entries, strict=True):
        shown.set(text=text, **as_text(text))
    if title:
        box.set_title(title)
        box.get_title().set(**as_text(title))


def series_legend(ax: Axes, subject: Subject, drawn: Sequence[int], lines: bool) -> None:
    entries = [(swatch(at, lines), short(subject.series[at].label, 28)) for at in drawn]
    legend(ax, entries, short(", ".join(subject.key_names)))


def set_names(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Put a name at each of the positions 0, 1, 2..."""
    axis.set_ticks(range(len(names)), names, **style, **as_text("".join(names)))


def dots(n_points: int, at: int = 0) -> dict[str, Any]:
    """The style of a series' points: the more there are in all, the smaller and fainter."""
    crowding = min(max(math.log10(max(n_points, 1)) - 1.5, 0) / 2.2, 1)
    size, alpha = 40 - 32 * crowding, 0.9 - 0.55 * crowding
    return {"s": size, "alpha": alpha, "linewidths": 0, "color": COLOURS[at], "marker": MARKERS[at]}


def swatch(at: int, line: bool = False) -> Any:
    """A series' entry in a legend, at full strength."""
    style = {"color": COLOURS[at], "marker": MARKERS[at], "linestyle": "-" if line else ""}
    return plt.Line2D([], [], **style)


def short(name: str, limit: int = MAX_NAME_WIDTH) -> str:
    """A user's name, without its middle if it would crowd out the picture."""
    name = printable(unicodedata.normalize("NFC", name))
    if width(name) <= limit:
        return name
    half = (limit - 1) * len(name) // width(name) // 2
    return f"{name[:half]}…{name[-half:]}"


def as_text(text: str) -> dict[str, Any]:
    """Properties under which `$` and `_` are not markup, and every character has a glyph."""
    families = tuple(plt.rcParams["font.family"])
    if not text.isascii():
        families += _fallbacks(families, frozenset(text) - {"\n"})
    return {"parse_math": False, "usetex": False, "fontfamily": list(families)}


@cache
def _fallbacks(families: tuple[str, ...], characters: frozenset[str]) -> tuple[str, ...]:
    """Installed fonts that between them have the characters which the usual font lacks."""
    font_manager = mpl.font_manager

    def without_glyph(path: str, wanted: frozenset[str]) -> frozenset[str]:
        font = font_manager.get_font(path)
        return frozenset(c for c in wanted if not font.get_char_index(ord(c)))

    usual = font_manager.findfont(font_manager.FontProperties(family=list(families)))
    missing, chosen = without_glyph(usual, characters), []
    fonts = font_manager.fontManager.ttflist
    for font in sorted(fonts, key=lambda font: (font.name not in GOOD_FONTS, font.name)):
        # "Last Resort" has a placeholder for every character.
        if missing and font.style == "normal" and "LastResort" not in font.name.replace(" ", ""):
            left = without_glyph(font.fname, missing)
            if left != missing:
                chosen.append(font.name)
            missing = left
    if missing:
        warn(
            "some names have characters that no font known to matplotlib can draw; install one "
            "such as Noto Sans CJK, then delete the fontlist file in matplotlib's cache folder"
        )
    return tuple(chosen)
