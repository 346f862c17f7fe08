"""A timeline that a coding agent writes to."""

import standin
from samples import flat, prose, user
from speech import call_ids, results

import timeslip


class Session:
    """A timeline, written to as a coding agent would."""

    def __init__(self, format="chat", budget=5_000, location=":memory:"):
        self.store, self.format, self.reads = timeslip.open(location), format, 0
        self.t = self.store.start(budget=budget, format=format)

    def user(self, *texts):
        for text in texts:
            self.t.append(user(text))

    def reply(self, text="", calls=()):
        messages = standin.answer(self.format, self.t.request(), standin.Say(text, list(calls), "Hmm."))
        for message in messages:
            self.t.append(message)
        return [id for message in messages for id in call_ids(message)]

    def round(self, *made):
        """Each is a tool's name, its arguments and its result. Returns the last result's number."""
        ids = self.reply(calls=[(name, arguments) for name, arguments, _ in made])
        for message, _ in results(self.format, dict(zip(ids, (result for *_, result in made), strict=True))):
            self.t.append(message)
        return len(list(self.t.history()))

    def work(self, rounds=12):
        for self.reads in range(self.reads + 1, self.reads + 1 + rounds):  # noqa: B020
            self.round(("grep", {"pattern": self.reads}, f"filler{self.reads}q {prose(500, self.reads)}"))

    def sent(self):
        request = self.t.request()
        standin.check(self.format, request, complete=False)
        assert self.store.at(self.t.head).request() == request
        assert "filler1q" not in flat(request)
        return flat(request)


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)
