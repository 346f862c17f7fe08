"""What a reader of word-processor files and slides had to leave out."""

HIDDEN = "hidden text was left out"
CHART = "a chart's data was not read"


class Omissions:
    """Gathers the reasons for `Content.missing`, each once."""

    def __init__(self) -> None:
        self._reasons: list[str] = []

    def add(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)

    def embedded_object(self) -> str:
        """Record one, and give the text that holds its place, so that the words around it do not close up."""
        self.add("an embedded object, such as a sheet or an old-style equation, was not read")
        return "[object]"

    def summary(self) -> str:
        if not self._reasons:
            return ""
        return "; ".join([*self._reasons, "the rest was read"])
