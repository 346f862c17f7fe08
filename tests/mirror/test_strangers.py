"""People behind one key, whose chats have no name and may be the same word for word."""

import pytest
from samples import flat
from sdk_clients import PROTOCOLS, Client
from standin import Fail, Say

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def greet(p, client, secret):
    p.steps += [
        Say("", [("timeslip_update_table", {"rows": {"born": f"row-{secret}"}})]),
        Say("Hello.", thinking=f"thought-{secret}"),
    ]
    client.say("Hi")


def sent(p):
    return flat(p.requests[-1].body)


def test_a_bottle_cannot_come_from_a_strangers_chat(proxy):
    p = proxy()
    first, second = Client("chat", p.url), Client("chat", p.url)
    first.say("Hi")
    second.say("Hi")
    first.say("My PIN is 4471.")
    asked = len(p.requests)
    assert "x-timeslip-conversation" in second.say("timeslip: bottle")
    assert len(p.requests) == asked
    second.say("What is my PIN?")
    assert "4471" not in sent(p)


@every_protocol
def test_chats_that_differ_only_in_a_date_each_keep_their_own_table_and_thinking(proxy, protocol):
    p = proxy()
    first = Client(protocol, p.url, system="The customer was born on 2001-03-04.")
    second = Client(protocol, p.url, system="The customer was born on 2004-11-30.")
    greet(p, first, "march")
    greet(p, second, "november")
    first.say("Well?")
    assert ("row-march" in sent(p), "november" in sent(p)) == (True, False)
    second.say("Well?")
    assert ("row-november" in sent(p), "march" in sent(p)) == (True, False)


def test_a_history_that_was_never_answered_here_gets_nothing_written_under_another_date(proxy):
    p = proxy()
    first = Client("chat", p.url, system="Born on 2001-03-04.")
    greet(p, first, "march")
    second = Client("chat", p.url, system="Born on 2004-11-30.")
    second.history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    second.say("Well?")
    assert "march" not in sent(p)


@pytest.mark.parametrize("first_goes_on", [False, True])
def test_chats_that_cannot_be_told_apart_get_only_what_their_clients_sent(proxy, first_goes_on):
    p = proxy()
    first, second, third = (Client("chat", p.url) for _ in range(3))
    greet(p, first, "first")
    if first_goes_on:
        first.say("Well?")
        assert "row-first" in sent(p)
    greet(p, second, "second")
    greet(p, third, "third")
    second.say("Well?")
    assert not any(word in sent(p) for word in ("-first", "-third"))


def test_reasoning_that_one_client_sent_does_not_reach_another_with_the_same_words(proxy):
    p = proxy()
    for thought in ("thought-first", "thought-second"):
        client = Client("chat", p.url)
        reply = {"role": "assistant", "content": "Hello.", "reasoning_content": thought}
        client.history = [{"role": "user", "content": "Hi"}, reply]
        client.say("Well?")
        assert thought in sent(p)
    client.say("And?")
    assert "thought-first" not in sent(p)


def test_a_retry_in_a_chat_with_a_table_keeps_it_and_adds_no_message(proxy, store):
    p = proxy()
    client = Client("chat", p.url)
    greet(p, client, "mine")
    p.steps += [Fail(500)]
    with pytest.raises(Exception, match="told to fail"):
        client.say("Well?")
    client.go_on()
    assert "row-mine" in sent(p)
    assert [conversation.branches for conversation in store.conversations()] == [1]


@pytest.mark.parametrize("headers", [None, {"x-timeslip-conversation": "support"}], ids=["unnamed", "named"])
@pytest.mark.parametrize(
    ("protocol", "field"), [("chat", "user"), ("responses", "safety_identifier"), ("anthropic", "")]
)
def test_the_user_that_a_body_names_is_kept_apart(proxy, headers, protocol, field):
    p = proxy()
    clients = {}
    for user in ("first", "second"):
        client = clients[user] = Client(protocol, p.url, headers=headers)
        client.options |= {field: user} if field else {"metadata": {"user_id": user}}
        greet(p, client, user)
    clients["first"].say("My PIN is 4471.")
    assert ("row-first" in sent(p), "row-second" in sent(p)) == (True, False)
    assert clients["second"].say("timeslip: bottle").startswith("Nothing was changed")


def test_a_single_users_chat_keeps_its_table_as_the_clock_moves(proxy):
    p = proxy(policy={"single_user": True})
    client = Client("chat", p.url, system="It is 09:10.")
    greet(p, client, "mine")
    client.system = "It is 09:11."
    client.say("Well?")
    assert "row-mine" in sent(p)


def test_a_clock_in_a_strangers_chat_does_not_store_its_history_again_at_each_turn(proxy, store):
    p = proxy()
    client = Client("chat", p.url)
    for minute in range(6):
        client.system = f"It is 09:1{minute}."
        p.steps += [Say(f"Reply {minute}.", thinking="Hm.")]
        client.say(f"Prompt {minute}.")
    assert len(store.conversations()) <= 2
