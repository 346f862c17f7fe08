"""The lines of a PDF page as text. A table that has empty cells gets bars, so that each value keeps its column."""

from dataclasses import dataclass
from itertools import chain, groupby, pairwise

from timeslip_readers.pdf.bidi import RIGHT_TO_LEFT
from timeslip_readers.pdf.lines import Line
from timeslip_readers.pdf.spans import Box, TextLayer, TextSpan
from timeslip_readers.styles import spell

_CELL_GAP = 0.9  # of the font's size: a wider gap divides cells
_ROW_GAP = 4  # of the font's size: rows further apart are not in one table


@dataclass
class Cell:
    spans: Line
    left: float
    right: float
    is_ruled: bool = False


Row = list[Cell]
Column = tuple[float, float]


def split_at_gaps(span: TextSpan, layer: TextLayer) -> Line:
    """A whole row may be drawn at once. Prose is left in one piece, as measuring every word is slow."""
    is_sparse = span.right - span.left > len(span.text) * span.size * 0.55
    if " " in span.text and (is_sparse or any(map(str.isdigit, span.text))):
        return layer.split(span, r"\S+")
    return [span]


def write(lines: list[Line], rules: list[Box]) -> tuple[list[str], bool]:
    """A string for each line or each row of a table, and whether any table's columns are in doubt."""
    upright = [rule for rule in rules if rule[3] - rule[1] > rule[2] - rule[0]]
    level = [rule for rule in rules if rule[3] - rule[1] <= rule[2] - rule[0]]
    rows = [_cells(line, upright) for line in lines]
    written = [spell_spans(line) for line in lines]
    is_in_doubt = False
    for block in reversed(_blocks(rows)):
        table = rows[block]
        columns = _pair_headings(_columns(table), table)
        if barred := _table(table, columns, level):
            written[block] = barred
            is_in_doubt = is_in_doubt or _is_in_doubt(columns, table)
    return written, is_in_doubt


def spell_spans(spans: Line) -> str:
    runs = []
    for last, span in pairwise([spans[0], *spans]):
        if span.gap:
            runs.append((span.gap, last.style & span.style))
        runs.append((span.text, span.style))
    return spell(runs).strip()


def _cells(line: Line, upright: list[Box]) -> Row:
    height = line[0].baseline + line[0].size / 3
    walls = [(left + right) / 2 for left, bottom, right, top in upright if bottom < height < top]
    cells: Row = []
    for span in sorted(line, key=lambda span: span.left):
        if cells and not _is_apart(cells[-1], span, walls):
            cells[-1].spans.append(span)
            cells[-1].right = max(cells[-1].right, span.right)
        else:
            cells.append(Cell([span], span.left, span.right))
    reading_order = {span.start: index for index, span in enumerate(line)}
    for cell in cells:
        cell.spans.sort(key=lambda span: reading_order[span.start])
        cell.spans[0].gap = cell.spans[0].gap or " "
    if len(walls) > 1:
        _widen(cells, walls)
    return cells


def _is_apart(cell: Cell, span: TextSpan, walls: list[float]) -> bool:
    if span.left - cell.right > _CELL_GAP * span.size:
        return True
    return any(cell.right - 0.5 < wall < span.left + 0.5 for wall in walls)


def _widen(cells: Row, walls: list[float]) -> None:
    """A cell that is alone between two rules reaches to them, however its text is aligned."""
    for left, right in pairwise(sorted(walls)):
        inside = [cell for cell in cells if left < (cell.left + cell.right) / 2 < right]
        if len(inside) == 1 and right - left < 0.9 * (max(walls) - min(walls)):
            inside[0].left, inside[0].right, inside[0].is_ruled = left + 1, right - 1, True


def _blocks(rows: list[Row]) -> list[slice]:
    """The stretches of rows that follow one another closely and may be a table."""
    blocks: list[slice] = []
    for index, row in enumerate(rows):
        if blocks and blocks[-1].stop == index and _follows(row, rows[blocks[-1]]):
            blocks[-1] = slice(blocks[-1].start, index + 1)
        elif len(row) > 1 or row[0].is_ruled:
            blocks.append(slice(index, index + 1))
    return blocks


def _follows(row: Row, earlier: list[Row]) -> bool:
    first, last, span = earlier[0], earlier[-1], row[0].spans[0]
    if row[0].is_ruled and not last[0].is_ruled and len(earlier) > 1:  # only a heading row stands above the rules
        return False
    if row[0].is_ruled and last[0].is_ruled:
        return True
    if last[0].is_ruled and len(row) == 1:
        return False
    if abs(span.baseline - last[0].spans[0].baseline) > _ROW_GAP * span.size:
        return False
    return len(row) > 1 or len(_under(row[0], [(cell.left, cell.right) for cell in first])) == 1


def _under(cell: Cell, columns: list[Column]) -> list[int]:
    return [index for index, (left, right) in enumerate(columns) if left < cell.right and cell.left < right]


def _columns(rows: list[Row]) -> list[Column]:
    """The fullest rows come first, so that a cell across several columns does not merge them."""
    columns: list[Column] = []
    for row in sorted(rows, key=len, reverse=True):
        for cell in row:
            under = _under(cell, columns)
            if not under:
                columns.append((cell.left, cell.right))
            elif len(under) == 1:
                left, right = columns[under[0]]
                columns[under[0]] = min(left, cell.left), max(right, cell.right)
    return sorted(columns)


def _is_ruled(rows: list[Row]) -> bool:
    return any(row[0].is_ruled for row in rows)


def _filled(rows: list[Row], columns: list[Column]) -> set[int]:
    """The indices of the columns in which these rows have text."""
    filled = set()
    for cell in chain(*rows):
        filled.update(_under(cell, columns))
    return filled


def _pair_headings(columns: list[Column], rows: list[Row]) -> list[Column]:
    """A heading aligned one way and its values aligned the other look like two columns. Make them one.

    Where the neighbours do not pair off, there is no telling which heading is whose, and nothing is merged.
    """
    has_headings = all(any(map(str.isalpha, spell_spans(cell.spans))) for cell in rows[0])
    if _is_ruled(rows) or not has_headings:
        return columns
    headed, valued = _filled(rows[:1], columns), _filled(rows[1:], columns)
    paired = columns[:1]  # the first column names the rows, and often has no heading
    index = 1
    while index < len(columns):
        pair = {index, index + 1}
        if pair & (headed - valued) and pair & (valued - headed):
            paired.append((columns[index][0], columns[index + 1][1]))
            index += 2
        elif index in headed and index in valued:
            paired.append(columns[index])
            index += 1
        else:
            return columns
    return paired


def _is_in_doubt(columns: list[Column], rows: list[Row]) -> bool:
    """Whether values stand under no heading, with no upright rules to show where they belong."""
    unheaded = _filled(rows[1:], columns) - _filled(rows[:1], columns)
    return not _is_ruled(rows) and bool(unheaded - {0})


def _column_of(cell: Cell, columns: list[Column]) -> int:
    """A merged cell is read in the first column that its text reaches."""
    text = Cell(cell.spans, min(span.left for span in cell.spans), max(span.right for span in cell.spans))
    return min(_under(text, columns) or _under(cell, columns), default=0)


def _join_wrapped(rows: list[Row], level: list[Box]) -> list[Row]:
    """The lines between two level rules are one row, unless they read as rows of their own."""
    bands: dict[float, list[Row]] = {}
    for row in rows:
        span = row[0].spans[0]
        floors = [bottom for left, bottom, right, _ in level if left < span.middle < right and bottom < span.baseline]
        floor = span.baseline
        if row[0].is_ruled:
            floor = max(floors, default=floor)
        bands.setdefault(round(floor), []).append(row)
    joined = []
    for floor in sorted(bands, reverse=True):  # a cell merged down the rows is drawn before its turn
        band = bands[floor]
        heights = [row[0].spans[0].baseline for row in band]
        if heights == sorted(heights, reverse=True) and sum(1 for row in band if len(row) > 1) > 1:
            joined += band
        else:
            joined.append(list(chain(*band)))
    return joined


def _table(rows: list[Row], columns: list[Column], level: list[Box]) -> list[str]:
    """The rows with bars, or nothing if they are no table or no value could be taken for another column's."""
    is_ruled = _is_ruled(rows)
    if not is_ruled and sum(1 for row in rows if len(row) > 1) < 2:
        return []
    if all(len(row) == len(columns) for row in rows) or (len(columns) < 3 and not is_ruled):
        return []
    straddling = [row for row in rows if any(len(_under(cell, columns)) > 1 for cell in row)]
    if not is_ruled and len(straddling) > len(rows) / 3:  # justified prose has wide gaps too, but not in line
        return []
    is_right_to_left = all(RIGHT_TO_LEFT.search(spell_spans(cell.spans)) for cell in rows[0])
    if is_ruled:
        rows = _join_wrapped(rows, level)
    written = []
    for row in rows:
        texts = [""] * len(columns)
        for index, cells in groupby(row, lambda cell: _column_of(cell, columns)):
            texts[index] = " ".join([texts[index], *(spell_spans(cell.spans) for cell in cells)]).strip()
        if is_right_to_left:
            texts.reverse()
        written.append(" | ".join(texts).strip())
    return written
