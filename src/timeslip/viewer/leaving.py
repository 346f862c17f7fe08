"""Why did this leave?"""

from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.timeline.forest import Forest


def taken_by(forest: Forest, head: Entry, number: int) -> Json | None:
    """The row of the latest entry, up to `head`, at which this message left the view."""
    raise NotImplementedError
