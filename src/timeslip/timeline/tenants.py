"""Telling the conversations of a proxy's tenants from those of the store's owner."""

from itertools import islice

from timeslip.core.entries import Entry, RunEnd, Setup
from timeslip.database.tree import IN_SEGMENT, Tree
from timeslip.timeline.forest import Forest, unless_deleted
from timeslip.timeline.marks import CALL_MARK_LENGTH

# The names under which these doors close a turn. Stores hold them, so they cannot change.
_PROXY = "proxy"
_ADAPTERS = {"langchain", "pydantic-ai", "openai-agents"}
_EVERY_NAME = 2**31 - 1


def without_tenants(forest: Forest) -> Forest:
    """The same store, for reading. No list, name, id or hint leads to a conversation that came through the proxy."""
    own = Forest(forest.database, forest.count)
    own.tree = _OwnTree(forest.database)
    return own


class _OwnTree(Tree):
    """Filters the ways of finding a conversation, so that a tenant's looks just like one that does not exist."""

    def conversations(self) -> list[int]:
        return list(filter(self._is_shown, super().conversations()))

    def named(self, name: str) -> Entry | None:
        entry = super().named(name)
        if entry is None or not self._is_shown(entry.conversation):
            return None
        return entry

    def names_like(self, part: str, limit: int) -> list[str]:
        return list(islice(filter(self.named, super().names_like(part, _EVERY_NAME)), limit))

    def starting_with(self, prefix: str) -> list[str]:
        entries = self.many(super().starting_with(prefix))
        return [id for id, entry in entries.items() if self._is_shown(entry.conversation)]

    def _is_shown(self, conversation: int) -> bool:
        """It is the owner's, and has not been deleted meanwhile."""
        return unless_deleted(self, conversation, self._is_tenants) is False

    def _is_tenants(self, conversation: int) -> bool:
        """Nothing names the door until a turn is closed. Before that, a doubtful conversation counts as a tenant's."""
        if self.at(conversation, 0).body_as(Setup).memory == "":  # the proxy always gives its tools a prefix
            return False
        # Read first: the proxy writes a name only as it closes a turn, which the loop below will then see.
        named = bool(self.names(conversation))
        closed_by = set()
        for entry in self.everything(conversation, kinds=["run"]):
            closed_by.add(entry.body_as(RunEnd).agent)
            if _PROXY in closed_by:
                return True
        if named or closed_by & _ADAPTERS:
            return False
        return self._has_marks(conversation)

    def _has_marks(self, conversation: int) -> bool:
        """Only the proxy and the adapters leave marks of histories."""
        sql = f"""
            SELECT 1 FROM segments s JOIN marks m ON m.entry {IN_SEGMENT}
            WHERE s.conversation = ? AND length(m.hash) != ? LIMIT 1
        """
        return bool(self._db.rows(sql, [conversation, CALL_MARK_LENGTH]))
