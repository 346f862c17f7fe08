import base64
import json
import random
import re
import textwrap
import time
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner
from samples import assistant, calling, chatter, cli, flat, prose, result, user
from sdk_clients import Client
from servers import serving
from standin import Say, StandIn

import timeslip
from timeslip.api.store import forest_of
from timeslip.cli import command
from timeslip.core import wording
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.reports import outline
from timeslip.testing import ScriptedModel, call
from timeslip.transcripts.importing import import_file
from timeslip.upkeep import erasure
from timeslip.upkeep.checking import check
from timeslip.upkeep.secret import Secret

pytestmark = pytest.mark.usefixtures("indexed")
SECRET = 'zq7vkx9wjm/p4"t8hgy2c-rb5nfd3xs6'
PIECES = ["zq7vkx9wjm", "t8hgy2c", "rb5nfd3xs6"]


def invoke(*words, stdin=None):
    """The command in this process, which is quicker than `cli`."""
    return CliRunner().invoke(command, list(map(str, words)), input=stdin)


def traces(store, location):
    """The pieces of the secret that are in any entry, term or name, or anywhere in the files."""
    forest = forest_of(store)
    everything = [
        (list(forest.tree.everything(n)), forest.tree.names(n), forest.database.postings(f"{n:x}_"))
        for n in forest.tree.conversations()
    ]
    data = ascii(everything).encode()
    for file in Path(location).parent.glob(f"{Path(location).name}*") if "://" not in location else ():
        raw = file.read_bytes()
        data += raw
        for start in re.finditer(b"\x78\x5e", raw):  # a compressed body, live or not
            inflater = zlib.decompressobj()
            try:
                data += inflater.decompress(raw[start.start() : start.start() + 4096])
            except zlib.error:
                continue
    return [piece for piece in PIECES if piece.encode() in data]


def test_a_secret_leaves_every_place_and_the_conversation_goes_on(store, location):
    def fetch(padding: str, key: str) -> str:
        """Fetch."""
        return f"{prose(200)} KEY={SECRET} {prose(200)}"

    def calls(name, **arguments):
        return Say("", [(name, arguments)], thinking=f"I have {SECRET}.")

    steps = [calls("fetch", padding="x" * 24, key=SECRET), calls("update_table", rows={"key": SECRET, SECRET: 1})]
    steps += [calls("fetch", padding="", key=""), calls("fold", note=f"It is {SECRET}."), "Noted."]
    steps += [Say(prose(400, n), thinking="More.") for n in range(8)] + [
        calls("recall", query="KEY"),
        "Found.",
        "Fine.",
    ]
    bystander = store.start()
    bystander.append(user("Nothing to hide."))
    with StandIn(steps) as server:
        model = {"model": "anthropic/m", "base_url": server.url, "system_prompt": f"Use {SECRET}."}
        agent = timeslip.Agent(**model, store=store, budget=3_000, tools=[fetch])
        runs = [agent.run_sync(f"Mind {SECRET}!" if n == 0 else "Go on.", timeline="t") for n in range(10)]
        store.timeline(f"named {SECRET}").append(user("Hello."))
        held = store.timeline("t")
        assert traces(store, location) == PIECES

        preview = store.redact(SECRET, dry_run=True)
        assert traces(store, location) == PIECES
        with timeslip.open(location) as other_process:
            redacted = other_process.redact(SECRET)
        assert (redacted.entries, len(redacted.conversations)) == (preview.entries, 2)
        assert traces(store, location) == []
        assert "revoke the secret" in " ".join(redacted.out_of_reach)

        assert next(held.history()) == user("Mind [redacted]!")
        assert held.table == {"key": "[redacted]", "[redacted]": 1}
        assert (held.recall(PIECES[0]), bool(held.recall("KEY"))) == ([], True)
        assert PIECES[0] not in flat(held.request())
        agent = timeslip.Agent(**model | {"system_prompt": "Use [redacted]."}, store=store, budget=3_000, tools=[fetch])
        assert agent.run_sync("Still there?", timeline="t").text == "Fine."
    assert server.violations == []
    assert traces(store, location) == []
    forest = forest_of(store)
    assert outline.request_at(forest, forest.find(runs[0].run_id)).redacted
    assert check(forest).problems == []
    assert bystander.recall("hide")


def test_a_secret_that_a_page_cut_in_two_is_redacted_on_both_sides(store, location):
    t = store.start(budget=1_000)
    memory, secret = timeslip.Memory(t), "".join(PIECES) * 12
    t.append(user(secret))
    for page in (1, 2, 3):
        made = {
            "id": "a",
            "type": "function",
            "function": {"name": "recall", "arguments": flat({"message": 1, "page": page})},
        }
        memory.handle(*memory.record({"choices": [{"message": {"role": "assistant", "tool_calls": [made]}}]}))
    assert t.read(1).pages > 1
    store.redact(secret)
    assert traces(store, location) == []


@pytest.mark.parametrize("width", [64, 10_000], ids=["lines", "one line"])
def test_a_long_key_goes_from_pages_and_numbered_listings_that_never_held_all_of_it(store, width):
    body = base64.b64encode(random.Random(0).randbytes(2_304)).decode()
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *textwrap.wrap(body, width), "-----END PRIVATE KEY-----"])

    def cat() -> str:
        return key

    model = ScriptedModel([call("cat"), *(call("recall", message=3, page=page) for page in (1, 2, 3)), "Done."])
    paged = store.at(timeslip.Agent(model=model, tools=[cat], store=store, budget=4_000).run_sync("Show it.").run_id)
    assert paged.read(3).pages >= 3
    listed, bystander = store.start(), store.start()
    listed.append(user("\n".join(f"{n:>6}\t{line}" for n, line in enumerate(key[:-700].split("\n")))))
    bystander.append(innocent := user("A key begins with\n-----BEGIN PRIVATE KEY-----\nand goes on."))
    assert len(store.redact(key).conversations) == 2
    left = flat([*paged.history(), *listed.history()])
    assert [piece for piece in textwrap.wrap(body[:2_304], 16) if piece in left] == []
    assert body[-20:] not in left
    assert list(bystander.history()) == [innocent]
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://app:{}@db-prod.cluster-abc123def456.eu-west-1.rds.example.com:5432/agents",
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJ{0}{0}{0}{0}{0}{0}{0}",
    ],
    ids=["url", "token"],
)
def test_a_secret_that_looks_like_another_is_left_whole(store, form):
    t, other = store.start(), user(form.format("Hunter2Hunter2"))
    t.append(user(form.format(SECRET)))
    t.append(other)
    store.redact(form.format(SECRET))
    assert list(t.history()) == [user("[redacted]"), other]


def test_a_short_secret_of_several_lines_goes_from_a_page_that_ends_inside_it():
    secret = "-----BEGIN KEY-----\n" + "\n".join(PIECES) + "\n-----END KEY-----"
    pages = [f"Before.\n{secret[:36]}", f"{secret[36:]}\nAfter."]
    assert Secret(secret).masked(pages, cut=True) == ["Before.\n[redacted]", "[redacted]\nAfter."]


SHORT_BODY, LONG_BODY = (base64.b64encode(random.Random(0).randbytes(size)).decode() for size in (48, 1_218))
ESCAPINGS = {
    "plain": str,
    "python": json.dumps,
    "twice": lambda text: json.dumps(json.dumps(text)),
    "php": lambda text: json.dumps(text).replace("/", "\\/"),
    "dotnet": lambda text: json.dumps(text).replace("+", "\\u002B"),
}


def pem(body):
    return "\n".join(["-----BEGIN PRIVATE KEY-----", *textwrap.wrap(body, 64), "-----END PRIVATE KEY-----"])


def pieces_of(body, text):
    return [piece for start in range(len(body) - 9) if (piece := body[start : start + 10]) in text]


@pytest.mark.parametrize("escaping", ESCAPINGS)
@pytest.mark.parametrize("body", [SHORT_BODY, LONG_BODY], ids=["short", "long"])
def test_a_key_goes_from_two_pages_wherever_they_part(body, escaping):
    secret, text = Secret(pem(body)), f"Before.\n{ESCAPINGS[escaping](pem(body))}\nAfter."
    for edge in {*range(150), *range(max(0, len(text) - 150), len(text))}:
        pages = [wording.page(3, "tool", n, 2, part) for n, part in enumerate([text[:edge], text[edge:]], 1)]
        masked = secret.masked(pages, cut=True)
        assert pieces_of(body, flat(masked)) == [], edge
        assert [page.split("\n")[0] for page in masked] == [page.split("\n")[0] for page in pages]


@pytest.mark.parametrize("escape", [str, json.dumps])
@pytest.mark.parametrize(
    ("secret", "laid_out"),
    [
        (pem(SHORT_BODY), lambda key: "\n".join(f"{n:>6}\t{line}" for n, line in enumerate(key.split("\n")))),
        (pem(SHORT_BODY), lambda key: textwrap.indent(key, "  ")),
        (pem(SHORT_BODY), lambda key: key.replace("\n", "\r\n")),
        (SHORT_BODY, lambda key: "\n  ".join(textwrap.wrap(key, 25))),
    ],
    ids=["numbered", "indented", "crlf", "wrapped"],
)
def test_a_short_key_goes_however_it_was_laid_out(store, secret, laid_out, escape):
    t = store.start()
    t.append(user(escape(f"Key:\n{laid_out(secret)}\nEnd.")))
    assert store.redact(secret).entries == 1
    assert pieces_of(SHORT_BODY, flat(list(t.history()))) == []


@pytest.mark.parametrize(("given", "stored"), [("\n", "\r\n"), ("\r\n", "\n")])
def test_a_long_key_goes_whole_whatever_its_line_endings(given, stored):
    key = pem(LONG_BODY)
    assert Secret(key.replace("\n", given)).masked(json.dumps(key.replace("\n", stored))) == '"[redacted]"'


@pytest.mark.parametrize("number", ["0.12345678e-5", "1234567812345678", "-912345678.5"])
def test_json_stays_json_when_the_secret_was_part_of_a_number(number):
    masked = Secret("12345678").masked(f'{{"a":{number},"b":1}}')
    assert json.loads(masked)["b"] == 1
    assert "12345678" not in masked


def test_masking_changes_nothing_else_in_json_and_splits_no_escape():
    compact = '{"card":4111111111111111,"v":[1.10,1E5],"in":"4111111111111111"}'
    masked = Secret("4111111111111111").masked(compact)
    assert re.fullmatch(r'\{"card":"(.+)","v":\[1\.10,1E5\],"in":"\1"\}', masked)
    assert "4111" not in masked
    lines = textwrap.wrap(base64.b64encode(random.Random(0).randbytes(192)).decode(), 64)
    arguments = json.dumps({"command": f'grep "{lines[1]}" key.json'})
    masked = Secret(json.dumps({"key": "\n".join(lines)})).masked(arguments)
    assert json.loads(masked) == {"command": 'grep "[redacted]" key.json'}


def test_padding_in_a_secret_is_not_taken_out_of_everything_else(store):
    t = store.start()
    t.append(picture := user("A" * 100))
    assert store.redact(f"{SECRET}{'A' * 200}").entries == 0
    assert list(t.history()) == [picture]


@pytest.mark.parametrize(
    "written", ["p4ss\\u0026w0rd+\\u003cZq", "p4ss\\u0026w0rd\\u002B\\u003CZq"], ids=["go", "dotnet"]
)
def test_other_languages_json_escapes_are_found(store, written):
    t = store.start()
    t.append(user(f'{{"password": "{written}"}}'))
    store.redact("p4ss&w0rd+<Zq")
    assert t.read(1).text == '{"password": "[redacted]"}'


def test_arguments_stay_json_and_rows_stay_apart(store):
    t, asked = store.start(), calling("a")
    asked["tool_calls"][0]["function"]["arguments"] = '{"card": 4111111111111111, "owner": "Mara"}'
    for message in (user("Pay."), asked, result("a", "Paid.")):
        t.append(message)
    t.update_table({"alice@example.com": 1, "bob@example.com": 2})
    for text in ("4111111111111111", "alice@example.com", "bob@example.com"):
        store.redact(text)
    [made] = list(t.history())[1]["tool_calls"]
    assert json.loads(made["function"]["arguments"]) == {"card": "[redacted]", "owner": "Mara"}
    assert sorted(t.table.values()) == [1, 2]
    assert "example" not in flat(t.request())


def test_text_in_a_workspaces_path_is_reported_and_its_files_still_come_back(store, tmp_path):
    (work := tmp_path / "acme-holdings").mkdir()
    (work / "plan").write_text("first")
    id = store.start(workspace=work).append(user("Go."))
    assert f"the path, files and snapshots of {tmp_path}/[redacted]" in store.redact("acme-holdings").out_of_reach[-1]
    (work / "plan").write_text("second")
    store.restore(id)
    assert (work / "plan").read_text() == "first"


def test_a_conversation_that_is_deleted_and_imported_again_goes_on_in_a_process_that_knew_it(store, location, tmp_path):
    store.timeline("main").append(user("Hello."))
    (tmp_path / "a.jsonl").write_text(cli("export", "main", "--format", "jsonl", "--store", location).stdout)
    for words in (["delete", "main", "--yes"], ["import", tmp_path / "a.jsonl"]):
        assert cli(*words, "--store", location).returncode == 0
    store.timeline("main").append(assistant("Again."))
    assert list(store.timeline("main").history()) == [user("Hello."), assistant("Again.")]


def test_an_agent_whose_last_run_was_deleted_says_how_to_go_on(store):
    agent = timeslip.Agent(model=ScriptedModel(["One.", "Two."]), store=store)
    store.delete(agent.run_sync("Hello.").run_id)
    with pytest.raises(timeslip.NotFound, match="parent_id=None"):
        agent.run_sync("Still there?")
    assert agent.run_sync("Afresh.", parent_id=None).text == "Two."


@pytest.mark.parametrize(("text", "cause"), [("short", "8 to"), (None, "8 to"), ("assistant", "how entry")])
def test_a_text_that_cannot_be_a_secret_is_refused(store, text, cause):
    t = store.start()
    t.append(user("My assistant."))
    t.append(assistant("Yes."))
    with pytest.raises(timeslip.InvalidInput, match=cause):
        store.redact(text)
    assert next(t.history()) == user("My assistant.")


def test_a_redaction_is_not_undone_overlooked_or_overdone(store):
    secret, card = "postgresql://app:s3cr3tpw@db/prod", 4111111111111111
    store.timeline("t", system_prompt=f"Use {secret}").update_table({"card": card})
    bystander = store.start()
    first = bystander.append(user("Which database?"))
    bystander.append(assistant(prose(50)))
    bystander.fold(after=first, note="We chose postgres\nNext: tests")
    full = store.start(budget=1_000, system_prompt="password " * 330)
    before = bystander.request()
    for text in (secret, str(card), "password"):
        store.redact(text)
    reopened = flat(store.timeline("t", budget=5_000).request())
    assert ("s3cr3tpw" in reopened, str(card) in reopened) == (False, False)
    assert bystander.request() == before
    full.append(user("There is still room."))


def test_a_redaction_while_the_model_is_answering_leaves_a_sound_store(store):
    def reply(_):
        store.redact(SECRET)
        return "Noted."

    run = timeslip.Agent(model=ScriptedModel(reply), store=store).run_sync(f"It is {SECRET}.")
    assert outline.request_at(forest_of(store), forest_of(store).find(run.run_id)).redacted
    assert check(forest_of(store)).problems == []


def test_the_redact_command_previews_asks_and_does_not_repeat_the_secret(store, location):
    t = store.start()
    t.append(user(f"It is {SECRET}."))
    refused = cli("redact", SECRET, "--store", location, stdin="n\n")
    assert (refused.returncode, "hold it: 1," in refused.stdout) == (1, True)
    assert SECRET in t.read(1).text
    done = cli("redact", "--yes", "--store", location, stdin=f"{SECRET}\n")
    assert "Out of reach" in done.stdout
    assert PIECES[0] not in refused.stdout + refused.stderr + done.stdout + flat(t.context())


def test_prune_deletes_only_conversations_that_have_gone_quiet(store, location):
    for name in ("old", "revived", "new"):
        chatter(store.timeline(name), 2)
        if name == "revived":
            forest_of(store).database.rows("UPDATE entries SET time = time - 40 * 86400")
    store.timeline("revived").append(user(f"Back again. {SECRET}"))
    prune = "prune", "--older-than", "30d", "--store", location
    assert "[old]" in cli(*prune, stdin="").stdout
    assert "Deleted 1 conversation." in cli(*prune, stdin="y\n").stdout
    assert [c.names for c in outline.conversations(forest_of(store), None)] == [["revived"], ["new"]]
    assert "30d" in cli("prune", "--older-than", "30", "--store", location).stderr
    store.delete("revived")
    assert traces(store, location) == []
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize("source", ["log", "export"])
def test_prune_counts_from_the_import_of_an_old_log_in_a_copy_too(store, location, tmp_path, source):
    file, other, copy = tmp_path / "old.jsonl", tmp_path / "other.db", tmp_path / "copy.db"
    line = {"type": "user", "uuid": "a", "sessionId": "s", "timestamp": "2020-01-01T00:00:00Z", "message": user("Hi.")}
    file.write_text(json.dumps(line))
    if source == "export":
        with timeslip.open(other) as elsewhere:
            [found] = import_file(forest_of(elsewhere), file).conversations
        file.write_text(invoke("export", found.head, "--format", "jsonl", "--store", other).stdout)
    forest = forest_of(store)
    import_file(forest, file)
    assert [c.updated < time.time() - 40 * 86400 for c in outline.conversations(forest, None)] == [True]
    assert invoke("copy", location, copy).exit_code == 0
    for one in (location, copy):
        assert "No conversation is that old" in invoke("prune", "--older-than", "30d", "--yes", "--store", one).stdout
    later = time.time() + 1
    assert erasure.delete(forest, erasure.idle(forest, later), before=later) == 1
    assert erasure.idle(forest, later) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_piped_secret_is_found_however_it_was_saved(tmp_path, encoding):
    with timeslip.open(tmp_path / "store.db") as store:
        t = store.start()
        t.append(user("It is pässwörd-4471."))
        piped = "pässwörd-4471 \r\n".encode(encoding)
        assert invoke("redact", "--yes", "--store", tmp_path / "store.db", stdin=piped).exit_code == 0
        assert t.read(1).text == "It is [redacted]."


def test_a_byte_order_mark_is_no_part_of_a_secret(store):
    store.start().append(user("It is tok-4471-secret."))
    assert store.redact("\ufefftok-4471-secret").entries == 1


def test_every_read_and_write_fails_once_another_handle_has_deleted_the_conversation(store, location):
    t, bystander = store.timeline("t"), store.start()
    first = t.append(user("Hello."))
    t.append(assistant(prose(50)))
    bystander.append(user("Stay."))
    with timeslip.open(location) as other:
        other.delete("t")
    uses = [t.context, t.request, t.history, t.configure, lambda: t.table, lambda: t.tokens]
    uses += [lambda: t.recall("hello"), lambda: t.read(1), lambda: t.table_history("row")]
    uses += [lambda: t.append(user("More.")), lambda: t.update_table({}), lambda: t.pin(1), lambda: t.rewind(1)]
    uses += [lambda: t.fold(after=first, note="Said."), lambda: timeslip.Memory(t)]
    for use in uses:
        with pytest.raises(timeslip.NotFound, match="has been deleted"):
            use()
    assert "2 messages" in repr(t)
    assert bystander.context() == [user("Stay.")]


def test_a_history_that_a_deletion_cuts_short_says_so(store, location):
    t = store.start(budget=None)
    with forest_of(store).database.transaction():
        for n in range(210):
            t.append(user(str(n)))
    history = t.history()
    next(history)
    with timeslip.open(location) as other:
        other.delete(t.head)
    with pytest.raises(timeslip.NotFound, match="has been deleted"):
        list(history)


def test_a_name_that_is_gone_does_not_stand_for_another_customers_id(store, location):
    theirs = store.start()
    id = theirs.append(user("Private."))
    store.timeline(name := id[:7]).append(user("Mine."))
    assert invoke("delete", name, "--yes", "--store", location).exit_code == 0
    for words in (["delete", name, "--yes"], ["export", name]):
        assert "first 8 characters" in str(invoke(*words, "--store", location).exception)
    assert theirs.context() == [user("Private.")]
    assert forest_of(store).find(id[:8]).id == id


def random_text(size, seed):
    return base64.urlsafe_b64encode(random.Random(seed).randbytes(size)).decode()


def web_token(n):
    header = {"alg": "HS256", "typ": "JWT", "kid": random_text(30, "issuer")}
    claims = {"iss": "https://login.example.com/" + "tenant/" * 12, "sub": n, "scope": random_text(90, "scope")}
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in (header, claims)]
    return ".".join([*parts, random_text(32, n)]).replace("=", "")


def ssh_key(n):
    body = b"openssh-key-v1\0\0\0\0\4none\0\0\0\4none\0\0\0\0\0\0\0\1\0\0\0\x33\0\0\0\x0bssh-ed25519\0\0\0\x20"
    body += random.Random(n).randbytes(180) + b"deploy@build-server.example.com"
    lines = textwrap.wrap(base64.b64encode(body).decode(), 70)
    return "\n".join(["-----BEGIN OPENSSH PRIVATE KEY-----", *lines, "-----END OPENSSH PRIVATE KEY-----"])


def opaque_token(n):
    return random_text(90, "issuer") + random_text(120, n)


def numbered(text):
    lines = [piece for line in text.split("\n") for piece in textwrap.wrap(line, 70, break_on_hyphens=False)]
    return "\n".join(f"{n:>6}\t{line}" for n, line in enumerate(lines))


@pytest.mark.parametrize(
    ("issue", "laid_out"),
    [(web_token, str), (web_token, numbered), (ssh_key, str), (ssh_key, numbered), (opaque_token, str)],
)
def test_a_conversation_with_another_secret_of_the_same_issuer_is_left_alone(store, issue, laid_out):
    secret, listed, paged, bystander = issue(1), store.start(), store.start(), store.start()
    listed.append(user(numbered(secret)))
    paged.append(user(secret[:130]))
    paged.append(user(secret[130:]))
    bystander.append(theirs := user(laid_out(issue(2))))
    report = store.redact(secret)
    assert set(report.conversations) == {listed.head, paged.head}
    assert secret[140:160] not in flat([*listed.history(), *paged.history()])
    assert list(bystander.history()) == [theirs]
    assert bystander.head in report.out_of_reach[-1]


def test_a_long_token_goes_though_it_was_given_under_another_label(store):
    t = store.start()
    t.append(user(f"SERVICE_TOKEN={opaque_token(1)}"))
    store.redact(f"API_KEY={opaque_token(1)}")
    assert t.read(1).text == "SERVICE_TOKEN[redacted]"


def test_delete_refuses_two_proxied_chats_that_still_share_one_branch(store):
    forest = forest_of(store)
    with (
        StandIn(lambda _: Say("Hello.")) as provider,
        serving(application(forest, Upstream(provider.url), Policy(2_000), None)) as url,
    ):
        ann, bob = Client("chat", url), Client("chat", url)
        for client, prompt in ((ann, "Hi"), (bob, "Hi"), (ann, "I am Ann.")):
            client.say(prompt)
    [conversation] = outline.conversations(forest, None)
    assert conversation.branches == 1
    with pytest.raises(ValueError, match=f"several chats.*delete {conversation.id}"):
        store.delete(bob.headers["x-timeslip-entry"])
    assert store.at(ann.headers["x-timeslip-entry"]).recall("Ann")


@pytest.mark.parametrize(("shared_messages", "refused"), [(1, True), (2, True), (3, False)])
def test_delete_refuses_an_import_without_ids_that_forks_before_its_second_prompt(
    store, tmp_path, shared_messages, refused
):
    forest, log = forest_of(store), tmp_path / "chat.json"
    log.write_text(json.dumps([user("Hi"), assistant("Hello."), user("I am Ann."), assistant("Hello, Ann.")]))
    import_file(forest, log)
    [conversation] = outline.conversations(forest, None)
    fork = forest.tree.message(forest.tree.get(conversation.head), shared_messages)
    other = store.at(fork.id).append(user("I am Bob."))
    if refused:
        with pytest.raises(ValueError, match=f"several chats.*delete {conversation.id}"):
            store.delete(other)
        other = conversation.id
    store.delete(other)
    assert outline.conversations(forest, None) == []


KEY = "zq7vkx9wjm/t8hgy2c.txt-rb5nfd3xs6"


def worked(t, name, answer, **arguments):
    t.append(calling("a", name=name, **arguments))
    t.append(result("a", answer))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fetch", {"url": f"{'x' * 85}{KEY}"}),
        ("write_file", {"path": f"{'d/' * 90}{KEY}"}),
        ("bash", {"command": f"echo hello > {KEY}"}),
        ("bash", {"command": f"cat {KEY}"}),
    ],
    ids=["short call", "short path", "written", "read"],
)
def test_no_piece_of_a_secret_stays_in_a_ledger_a_stand_in_a_heading_or_a_notice(store, location, name, arguments):
    t = store.start(budget=3_000)
    t.append(user("First."))
    worked(t, "grep", prose(300), pattern="a")
    start = t.append(user("Second."))
    worked(t, name, prose(200), **arguments)
    if name != "fetch":
        t.fold(after=start, note="Done.")
    for n in range(6):
        worked(t, "grep", prose(400, n), pattern="b")
    worked(t, name, "File unchanged since last read.", **arguments)
    texts = [message["content"] or "" for message in t.context()]
    ours = [text for text in texts if text.startswith(("[Archived", "[Under the next note"))]
    assert [PIECES[0] in text for text in ours] == ([False, True] if name == "fetch" else [False, True, False])
    store.redact(KEY)
    assert traces(store, location) == []
    assert re.search(r"\[redacted\]…? \(\d+\)", flat(t.request()))
    assert check(forest_of(store)).problems == []


def test_no_piece_of_a_secret_stays_at_the_edges_of_a_shortened_paste(store, location):
    t = store.start(budget=2_000)
    t.append(user(f"{KEY} " * 300))
    chatter(t, 12)
    assert "more characters are archived" in flat(t.request())
    store.redact(KEY)
    assert traces(store, location) == []
    assert pieces_of(KEY, flat(t.request())) == []


def test_a_secret_goes_from_the_name_of_a_tag_that_a_cut_left_out(store):
    t, secret = store.start(budget=2_000), "zqvkxwjm-thgyc-rbnfdxs"
    chatter(t, 1)
    t.append(user(f"<{secret}-hook>Noise.</{secret}-hook>Use tabs."))
    chatter(t, 20)
    store.redact(secret)
    assert secret not in ascii(list(forest_of(store).tree.everything(1)))
    assert "Use tabs." in flat(t.request())


@pytest.mark.parametrize(
    ("verb", "output"),
    [
        ("Failed", "Exit code 1"),
        ("Refused", f"The user rejected it with the following feedback: {'x' * 62} {KEY}"),
        ("Running", "Process running with session ID 49"),
    ],
    ids=["failed", "refused", "running"],
)
def test_no_piece_of_a_secret_stays_in_a_call_that_did_not_end_well(store, location, verb, output):
    t = store.start(budget=4_000)
    t.append(user("Go."))
    worked(t, "bash", output, command=f"deploy {'x' * 95} {KEY}")
    for n in range(12):
        worked(t, "grep", prose(400, n), pattern="b")
    assert re.search(f"{verb} deploy x+ {PIECES[0]}", flat(t.request()))
    store.redact(KEY)
    assert traces(store, location) == []
    assert re.search(rf"{verb} deploy x+ \[redacted\]", flat(t.request()))
