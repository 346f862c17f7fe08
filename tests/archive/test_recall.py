import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import SHARED, assistant, calling, chatter, needs_data, prose, result, user

import timeslip
from benchmarks import recall_quality
from timeslip.testing import ScriptedModel, call

FINDS = [
    ("def parse_config(path):", ["parse_config", "parseConfig", "ParseConfig", "config", "parse-config", "parsing"]),
    ("call loadHTTPHeaders()", ["load_http_headers", "HTTP", "header"]),
    ("see src/app/settings_v2.yaml:41", ["src/app/settings_v2.yaml", "settings_v2.yaml", "settings", "app"]),
    (r"C:\new\table.xlsx", [r"C:\new\table.xlsx", "table.xlsx", "new"]),
    ("failed with ORA-00942 and E1101", ["ORA-00942", "ora00942", "00942", "e1101", "1101"]),
    ("commit 9fceb02d0ae598e95dc970b74767f19372d61af8", ["9fceb02", "9FCEB02D0AE5"]),
    ("total $1,234,567.89", ["1234567.89", "1.234.567,89", "1 234 567", "1234567", "1'234'567"]),
    ("we shipped 48000 units", ["48,000", "48 000", "48_000", "٤٨٠٠٠", "４８０００"]),
    ("ring (555) 867 5309", ["555-867-5309", "5558675309"]),
    ("系统静默重启", ["静默", "重启", "默", "系统为什么重启？", '"静默重启"']),
    ("東京タワーに行きました", ["タワー", "東京", "ﾀﾜｰ"]),
    ("서울에서 회의가 있습니다", ["서울", "회의"]),
    ("ฉันชอบกินข้าวผัด", ["ข้าวผัด", "ชอบ"]),
    ("मैंने किताबें पढ़ीं", ["किताब"]),
    ("قَرَأْتُ الْكِتَابَ", ["الكتاب", "كتاب"]),
    ("Мы читали книги о ёжиках", ["книга", "ежики"]),
    ("Cafe\u0301 in Łódź, Straße, İstanbul", ["café", "CAFE", "lodz", "strasse", "istanbul"]),
    ("soft\u00adware and zero\u200bwidth", ["software", "width"]),
    ("Die Krankenhäusern", ["Krankenhauses"]),
    ("Ida's sister bought a well-known kayak", ["What did Ida buy?", "well known", "kayaks"]),
    (json.dumps({"log": "first\nsecondo\tJosé 深夜 😀"}), ["secondo", "Jose", "深夜", '"first secondo"']),
    ("new getS3Bucket(oauth2Token)", ["bucket", "S3", "token", "oauth2"]),
    ("\x1b[01;31m\x1b[Kneedle\x1b[0m", ["needle", '"needle"']),
    (json.dumps({"content": json.dumps({"a": "x\nquokka Müller"})}), ["quokka", "Müller"]),
    ('a 27" monitor and a 32" tv', ['27" monitor or 32" tv']),
    ("don’t stop", ['"don\'t stop"']),
    ("to be or not to be", ["to be or", '"or not to"']),
    ("if (a <=> b) {", ['"<=>"']),
]


@pytest.fixture(scope="module")
def haystack():
    with timeslip.open(":memory:") as store:
        t = store.start(budget=500)
        for n, (text, _) in enumerate(FINDS):
            t.append(user(text))
            t.append(assistant(prose(40, n)))
        yield t


@pytest.mark.parametrize(("text", "query"), [(text, query) for text, queries in FINDS for query in queries])
def test_it_finds_the_exact_thing(haystack, text, query):
    assert [hit.text for hit in haystack.recall(query, limit=1)] == [text]


@given(st.text(st.characters() | st.sampled_from('"“”*^:()-\\_ \0\ud800'), max_size=30))
def test_no_text_is_a_syntax_error_and_any_text_can_be_found_in_quotes(text):
    with timeslip.open(":memory:") as store:
        t = store.start()
        t.append(user(f"AND NEAR( {text} OR"))
        t.recall(text)
        quoted = text.strip()
        if quoted and not set(quoted) & set('"“”'):
            assert [hit.message for hit in t.recall(f'"{quoted}"')] == [1]


def test_tool_arguments_are_searchable(store):
    t = store.start()
    t.append(user("Go"))
    id = t.append(calling("a", name="write_file", body="line\nzebra crossing"))
    assert [hit.entry_id for hit in t.recall("zebra")] == [hit.entry_id for hit in t.recall("write_file")] == [id]


def test_quotes_ask_for_the_exact_phrase(store):
    t = store.start()
    for text in ("the red door", "a door, red as paint", "The RED\n  door again"):
        t.append(user(text))
    assert {hit.message for hit in t.recall('"red door"')} == {1, 3}
    assert t.recall('"door red"') == []
    assert t.recall('who painted the "crimson door"?')[0].message == 2


def test_a_phrase_or_a_decimal_is_not_found_inside_another(store):
    t = store.start()
    for text in ("port 80 is closed", "port 8080 is open, 80 users", "dose 15 mg"):
        t.append(user(text))
    assert [(hit.message, hit.later) for hit in t.recall('"port 80"')] == [(1, None)]
    assert t.recall("1.5") == []


def test_the_question_that_names_a_short_hash_does_not_hide_the_long_one(store):
    t = store.start()
    t.append(user("commit 9fceb02d0ae598e95dc970b74767f19372d61af8"))
    t.append(user("What did 9fceb02 do?"))
    assert {hit.message for hit in t.recall("9fceb02")} == {1, 2}


def test_passages_are_verbatim_end_at_sentences_and_stretch_to_hold_a_phrase(store):
    t, text = store.start(), " ".join(f"Sentence number {n} is about the river." for n in range(200))
    t.append(user(text))
    passages = sorted((hit.text for hit in t.recall("river", limit=99)), key=text.index)
    assert "".join(passages) == text
    assert all(passage.rstrip().endswith("river.") and len(passage) <= 1000 for passage in passages)
    across = passages[0][-40:] + passages[1][:19]
    [hit] = t.recall(f'"{across[across.index("Sentence") :]}"')
    assert across in hit.text


def test_a_hit_says_who_and_when_and_whether_a_later_match_exists(store):
    t = store.start()
    for message in (user("The gate code is 1111"), assistant("Noted the gate"), user("The gate code is now 2222")):
        t.append(message)
    hits = {hit.message: (hit.speaker, hit.later) for hit in t.recall("gate code")}
    assert hits == {1: ("user", 3), 2: ("assistant", 3), 3: ("user", None)}
    assert [(hit.message, hit.later) for hit in t.recall("code", before=3)] == [(1, 3)]
    assert [hit.message for hit in t.recall("gate", after=1, before=3)] == [2]
    assert t.recall("gate", after=99) == t.recall("gate", before=1) == []
    assert len(t.recall("gate", after=0, before=99)) == 3


def test_a_rows_history_is_this_timelines_alone(store):
    t = store.start()
    t.update_table({"owner": "Ida", "other": 1})
    chatter(t, 1)
    store.at(t.head).update_table({"owner": "Elsewhere"})
    t.update_table({"owner": "Mara"})
    t.update_table({"owner": None})
    assert [(row.value, row.message) for row in t.table_history("owner")] == [("Ida", 0), ("Mara", 2), (None, 2)]


def test_a_neighbour_raises_a_passage_but_only_on_its_own_timeline(store):
    t = store.start()
    question = t.append(user("Which harbour?"))
    store.at(question).append(user("Speaking of the wedding"))
    t.append(assistant("It was in Bergen"))
    for n in range(20):
        t.append(user(f"Filler {n}"))
    t.append(assistant("It was in Bergen"))
    assert t.recall("Bergen wedding")[0].message == 23
    assert [hit.message for hit in t.recall("Bergen harbour") if "Bergen" in hit.text] == [2, 23]


def test_other_conversations_and_branches_do_not_reorder_hits(store):
    t = store.start()
    chatter(t, 20)
    before = t.recall("river lantern silver")
    for other in (store.start(), store.at(t.head)):
        for _ in range(30):
            other.append(user("river " * 5))
    assert t.recall("river lantern silver") == before


def test_the_model_is_told_of_later_matches_and_can_list_a_rows_past(store):
    t = store.start(budget=2000)
    t.append(user("Hello"))
    for code in (1111, 2222):
        t.append(calling("a"))
        t.append(result("a", f"The gate code is {code}"))
        t.update_table({"code": code})
    chatter(t, 30)
    model = ScriptedModel([[call("recall", query="gate code", before=4), call("recall", row="code")], "Done"])
    timeslip.Agent(model=model, store=store, budget=3000).run_sync("What was the gate code?", parent_id=t.head)
    found, row = (message["content"] for message in model.requests[-1]["messages"][-2:])
    assert "; a later match is in message 5]\nThe gate code is 1111" in found
    assert "2222" not in found
    row, _, gauge = row.rpartition("\n")
    assert gauge.startswith("[timeslip: this is message 69;")
    assert row.rstrip() == "2 values of the row 'code'.\nafter message 3: 1111\nafter message 5: 2222"


@needs_data
def test_the_quality_benchmarks_run_on_a_small_share():
    assert recall_quality.locomo(SHARED / "retrieval/locomo-first-five.json", limit=1)["top 10"] > 65
    assert recall_quality.xquad(SHARED / "retrieval/xquad.zh.json", limit=100)["top 1"] > 85
    assert recall_quality.exact_strings(SHARED / "transcripts/openai", each=10)["top 5"] > 90


def test_what_a_cut_left_out_of_a_kept_message_is_not_in_view_and_what_it_spared_is(store):
    t = store.start(budget=6_000)
    chatter(t, 1)
    t.append(user(f"<system-reminder>{prose(150)} okapi {prose(150)}</system-reminder>\n\n{prose(150)} zebra"))
    made = calling("a", name="write_todos", todos=[f"{prose(150)} narwhal {prose(150)}"])
    made["tool_calls"] += calling("b", name="grep", pattern=f"{prose(150)} quokka {prose(150)}")["tool_calls"]
    for message in (made, result("a", "Saved."), result("b", "Nothing.")):
        t.append(message)
    chatter(t, 10, words=400)
    in_view = {word: t.recall(word)[0].in_view for word in ("okapi", "zebra", "narwhal", "quokka")}
    assert in_view == {"okapi": False, "zebra": True, "narwhal": True, "quokka": False}
    assert in_view == {word: word in json.dumps(t.request()) for word in in_view}
