"""Every hosted provider, through `Agent` and the real SDKs, against the stand-in."""

import itertools
import json
import warnings

import pytest
from samples import flat, prose
from standin import Fail, Hangup, Say, StandIn

import timeslip
from timeslip import Agent, TimeslipWarning

PROTOCOLS = ["openai", "openai-responses", "anthropic", "google"]
PROVIDERS = [*PROTOCOLS, "ollama", "openrouter"]
each_protocol = pytest.mark.parametrize("provider", PROTOCOLS)
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def read(name: str, words: int = 300):
    return prose(words, name)


def scan(name: str):
    return prose(7_000, name)


def serving(provider, script=None, **options):
    return StandIn(script, gemini=provider == "google", **options)


def agent(provider, server, store, **options):
    return Agent(model=f"{provider}/stand-in", base_url=server.url, store=store, tools=[read, scan], **options)


def reading(*names, words=300, **options):
    return Say(calls=[("read", {"name": name, "words": words}) for name in names], **options)


def folding(**options):
    return Say(calls=[("fold", {"note": "Nothing of use"})], **options)


@pytest.mark.parametrize(("provider", "factor"), [*((p, 1.0) for p in PROVIDERS), *((p, 1.4) for p in PROTOCOLS[:3])])
def test_a_long_run_with_thinking_folds_paging_and_evictions_is_valid_and_within_budget(provider, factor, store):
    steps = []
    for i in range(5):
        thinking = {"thinking": prose(40, i), "redacted": i == 2}
        steps += [reading(f"a{i}", f"b{i}", **thinking), reading(f"c{i}", **thinking), folding(**thinking)]
        steps += [reading(f"d{i}", words=900, text="Next.", **thinking)]
        steps += [Say(calls=[("scan", {"name": f"e{i}"})], **thinking)] * (i % 2)
    script, pages = iter([*steps, "Done"]), []

    def play(request):
        if "Reply with the note alone" in flat(request.body):
            pages.append(request)
            return Say("It is all filler.", thinking="Dull")
        return next(script)

    with serving(provider, play, token_factor=factor) as server:
        outcome = agent(provider, server, store, budget=5_000, fold_over={"scan": 500}).run_sync("Go")
    assert (outcome.text, server.violations) == ("Done", [])
    assert len(pages) > 2
    sizes = [request.input_tokens for request in server.requests]
    assert max(sizes) == outcome.peak_tokens <= 5_000
    assert outcome.usage.input_tokens == sum(sizes)
    assert outcome.usage.cached_tokens == sum(request.cached_tokens for request in server.requests)
    path = list(ancestry(store, outcome.run_id))
    assert path.count("Cut") >= 2
    assert path.count("Fold") >= 5


def ancestry(store, id):
    while id:
        entry = store._forest.tree.get(id)
        yield type(entry.body).__name__
        id = entry.parent


@pytest.mark.filterwarnings("ignore:converting to")
@each_provider
def test_a_branch_can_be_continued_on_every_other_provider_and_come_back(provider, store):
    script = [reading("a", "b", thinking="Hm"), Say("Mara has the key", thinking="So", server_tool=True)]
    with serving(provider, itertools.chain(script, ["Home"] * 5)) as home:
        first = agent(provider, home, store)
        parent = first.run_sync("Who has the key?").run_id
        for other in (other for other in PROVIDERS if other != provider):
            with serving(other, [reading("c", thinking="Well"), "Away"]) as server:
                branch = agent(other, server, store).run_sync("Sure?", parent_id=parent)
            assert "Mara has the key" in flat(server.requests[0].body)
            assert first.run_sync("And now?", parent_id=branch.run_id).text == "Home"


@each_protocol
async def test_text_is_streamed_in_pieces_without_the_thinking(provider, store):
    with serving(provider, [Say(prose(40), thinking="Private")]) as server:
        pieces = [e.text async for e in agent(provider, server, store)("Go") if type(e).__name__ == "TextDelta"]
    assert len(pieces) > 1
    assert "".join(pieces) == prose(40)


@each_protocol
def test_a_busy_server_is_tried_three_times_and_a_bad_request_once(provider, store):
    with serving(provider, [Fail(429), Fail(529), "Done", *[Fail(500)] * 3, Fail(400)]) as server:
        patient = agent(provider, server, store)
        assert patient.run_sync("Go").text == "Done"
        for status in ("500", "400"):
            with pytest.raises(timeslip.ModelError, match=status):
                patient.run_sync("Again")
    assert [request.status for request in server.requests] == [429, 529, 200, 500, 500, 500, 400]


@each_protocol
@pytest.mark.parametrize("step", [Fail(500, "it broke", mid_stream=True), Hangup()])
def test_a_stream_that_breaks_records_no_reply_and_can_be_tried_again(provider, step, store):
    with serving(provider, [step, "Done"]) as server:
        unlucky = agent(provider, server, store)
        with pytest.raises(timeslip.ModelError) as caught:
            unlucky.run_sync("Go")
        assert len(list(store.at(caught.value.run_id).history())) == 1
        assert unlucky.run_sync().text == "Done"


@each_protocol
def test_an_overflow_evicts_and_is_retried_exactly_once(provider, store):
    with serving(provider, [*(reading(name) for name in "abcdef"), "Read", "Done"]) as server:
        reader = agent(provider, server, store, max_tokens=100)
        parent = reader.run_sync("Go").run_id
        server.window, before = server.requests[-1].input_tokens - 1, len(server.requests)
        assert reader.run_sync("More", parent_id=parent).text == "Done"
        server.window = 10
        with pytest.raises(timeslip.ContextOverflow):
            reader.run_sync("More", parent_id=parent)
    assert [request.status for request in server.requests[before:]] == [400, 200, 400, 400]


def test_an_overflow_inside_a_responses_stream_is_retried_too(store):
    overflow = Fail(400, "Your input exceeds the context window of this model.", mid_stream=True)
    with StandIn([*(reading(name) for name in "abcdef"), overflow, "Done"]) as server:
        assert agent("openai-responses", server, store).run_sync("Go").text == "Done"
    assert server.requests[-1].input_tokens < server.requests[-2].input_tokens


@pytest.mark.parametrize(("said", "stop"), [("", "answer"), (prose(400), "max_tokens")], ids=["silent", "speaking"])
def test_a_window_that_fills_during_the_reply_is_an_overflow_unless_text_was_shown(said, stop, store):
    with StandIn(
        [*(reading(name) for name in "abcdef"), "Read", Say(said, thinking=None if said else prose(400)), "Done"]
    ) as server:
        reader = agent("anthropic", server, store)
        reader.run_sync("Go")
        server.window = server.requests[-1].input_tokens + 100
        outcome = reader.run_sync("More")
        assert outcome.stop == stop
        assert (reader.run_sync() if said else outcome).text == "Done"


@each_protocol
@pytest.mark.parametrize(
    "steps", [[reading("a", words=6_000)], [reading(name) for name in "abcde"]], ids=["leap", "creep"]
)
def test_a_server_that_silently_truncates_is_asked_again_with_less(provider, steps, store):
    with serving(provider, [*steps, *["Done"] * 2], truncate_at=1_500) as server:
        done = agent(provider, server, store).run_sync("Go")
    tree = store._forest.tree
    [error] = [entry.trace.error for entry in tree.walk(tree.get(done.run_id)) if entry.trace and entry.trace.error]
    assert ("dropping messages" in error, done.text, server.requests[-1].input_tokens < 1_500) == (True, "Done", True)


def test_a_server_that_skips_earlier_thinking_gets_no_warning(store):
    with StandIn([reading("a", thinking=prose(5_000)), "Done"], truncate_at=900) as server, warnings.catch_warnings():
        warnings.simplefilter("error", TimeslipWarning)
        assert agent("ollama", server, store).run_sync("Go").text == "Done"


@each_protocol
@pytest.mark.parametrize(
    "step",
    [Say(), Say(" \n"), Say(thinking="Hm"), Say(thinking=prose(200)), reading(prose(200), thinking="Hm")],
    ids=["empty", "blank", "only thinking", "thinking cut off", "call cut off"],
)
def test_an_empty_or_cut_off_reply_does_not_leave_the_conversation_stuck(provider, step, store):
    with serving(provider, [step, "One", "Two"]) as server:
        quiet = agent(provider, server, store, max_tokens=50)
        parent = quiet.run_sync("Go").run_id
        assert quiet.run_sync(parent_id=parent).text == "One"
        assert quiet.run_sync("Well?", parent_id=parent).text == "Two"


@each_protocol
def test_unknown_fields_of_a_reply_are_stored(provider, store):
    with serving(provider, [Say("Hi", extra={"novel": {"a": [1]}}), "Done"]) as server:
        talker = agent(provider, server, store)
        assert list(store.at(talker.run_sync("Go").run_id).history())[-1]["novel"] == {"a": [1]}
        assert talker.run_sync("More").text == "Done"


@each_protocol
def test_a_request_goes_out_exactly_as_it_was_rendered(provider, store):
    with serving(provider, [reading("a", thinking="Hm"), "Done"]) as server:
        talker = agent(provider, server, store, system_prompt="Be brief")
        parent = talker.run_sync("Go").run_id
    entry = store._forest.tree.get(store._forest.tree.get(parent).parent).parent
    for key, value in store.at(entry).request().items():
        assert json.dumps(server.requests[-1].body[key]) == json.dumps(value)


def test_after_a_fold_anthropic_reads_everything_before_the_document_from_the_cache(store):
    with StandIn([reading("a", words=2_000), reading("b", words=2_000, thinking="Hm"), folding(), "Done"]) as server:
        agent("anthropic", server, store).run_sync("Go")
    *_, before, _, after = server.requests
    assert after.cached_tokens > before.input_tokens > 2_000
    assert after.input_tokens - after.cached_tokens < 150


def test_responses_keeps_nothing_on_the_server_and_asks_for_the_reasoning(store):
    with StandIn() as server:
        agent("openai-responses", server, store, model_params={"include": ["other"]}).run_sync("Go")
    body = server.requests[0].body
    assert (body["store"], body["include"]) == (False, ["other", "reasoning.encrypted_content"])


def test_betas_and_sdk_options_travel_as_the_sdk_would_send_them(store):
    headers = {"Anthropic-Beta": "one", "X-Team": "blue"}
    options = {"betas": ["two"], "extra_headers": headers, "extra_body": {"top_k": 3}, "timeout": 30}
    with StandIn() as server:
        agent("anthropic", server, store, model_params=options).run_sync("Go")
    (request,) = server.requests
    assert (request.headers["anthropic-beta"], request.headers["x-team"]) == ("one,two", "blue")
    assert request.body["top_k"] == 3


@each_provider
def test_a_key_is_never_stored_or_shown(provider, tmp_path):
    with timeslip.open(tmp_path / "keys.db") as store, serving(provider, key="sk-right-secret") as server:
        outcome = agent(provider, server, store, api_key="sk-right-secret").run_sync("Go")
        wrong = agent(provider, server, store, api_key="sk-wrong-secret")
        with pytest.raises(timeslip.ModelError, match="401") as caught:
            wrong.run_sync("Go")
    assert "secret" not in f"{outcome} {caught.value} {caught.value.__cause__} {vars(wrong.model)}"
    assert not any(b"-secret" in path.read_bytes() for path in tmp_path.glob("keys.db*"))
