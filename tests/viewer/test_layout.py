"""A tree's rows."""

from samples import assistant, user

from timeslip.api.store import forest_of
from timeslip.viewer.answers import row_runs


def test_every_entry_has_a_row_after_the_first_branch_is_deleted(store):
    prompt = store.start().append(user("Go."))
    loser, winner = (store.at(prompt).append(assistant(text)) for text in ("One.", "Two."))
    store.delete_branch(loser)
    tree = forest_of(store).tree
    conversation = tree.get(winner).conversation
    assert (
        sum(run.size for run in row_runs(tree.branches(conversation))) == len(list(tree.everything(conversation))) == 3
    )
