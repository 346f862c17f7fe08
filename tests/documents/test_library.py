import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from made_files import documents_of
from samples import cli, flat, prose
from standin import Say, StandIn

import timeslip_readers as readers
from timeslip import Agent
from timeslip.documents import Library
from timeslip.errors import NotFound
from timeslip.search import analysis


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def found(*paths):
    return {os.path.basename(document.path) for document in documents_of(Library(paths))}


def seen(folder):
    library = Library(folder, page_tokens=300)
    return library.search_documents("river key"), library.read_document("a.txt", 2), library.skipped


@pytest.fixture
def folder(tmp_path):
    make(tmp_path / "files", {"a.txt": prose(900), "b.txt": "Mara keeps the key."})
    return tmp_path / "files"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log",
        "/a.log\nbuild/\n!build/x.txt",
        "build/*\n!build/x.txt",
        "src/**/x.txt\r\n# a.log\r\n",
        "**/deep\n\\#n\n",
        "src/**\n!src/keep.log",
        "*\n!*/\n!*.txt",
        "[a-c].lo?  \n[!a-w].txt\n[[:digit:]]*\n[z-a",
        "src/*.log\nx.txt/",
        "build\\\n*.log\n!a.log\\",
    ],
)
def test_a_folder_is_read_as_git_would_list_it(tmp_path, rules):
    names = ["a.log", "#n", "1.md", "build/x.txt", "build/y.txt", "src/a.log", "src/keep.log", "src/x.txt"]
    make(tmp_path, dict.fromkeys([*names, "src/deep/x.txt", "src/deep/b.log", "src/deep/c.md"], "words"))
    make(tmp_path, {".gitignore": rules, "src/deep/.gitignore": "!b.log\n*.md"})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for top in (tmp_path, tmp_path / "src"):
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        listed = subprocess.run(command, cwd=top, capture_output=True, text=True, check=True).stdout.split()
        expected = {str(top / name) for name in listed if not name.endswith(".gitignore")}
        assert {document.path for document in documents_of(Library(top))} == expected


def test_a_hidden_or_ignored_file_is_read_only_when_it_is_named(folder):
    make(folder, {".env": "secret", ".gitignore": "b.txt", "../.gitignore": "a.txt"})  # the last is in no repository
    (folder / "link.txt").symlink_to(".env")
    assert found(folder) == {"a.txt"}
    assert found(folder, folder / ".env", folder / "b.txt") == {"a.txt", "b.txt", ".env"}


def test_the_tools_reach_only_the_paths_that_were_given(folder):
    make(folder.parent, {"secret.txt": "password"})
    (folder / "link.txt").symlink_to("../secret.txt")
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    library = Library(folder)
    assert len(library.skipped) == 3
    for path in ("../secret.txt", "link.txt", "up/secret.txt", str(folder.parent / "secret.txt"), "\0"):
        with pytest.raises(NotFound):
            library.read_document(path)
    assert library.search_documents("password").startswith("No page")


async def test_the_tools_work_in_a_users_own_agent(folder, monkeypatch):
    with StandIn([Say(calls=[("read_document", {"path": "b.txt"})]), "Mara"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        await Agent(name="mine", model="openai/stand-in", tools=Library(folder).tools)("Who?").collect()
    assert "Mara keeps the key" in flat(server.requests[-1].body)


def test_the_public_surface_is_small(folder):
    names = {name for name in dir(Library(folder)) if not name.startswith("_")}
    assert names == {"page_tokens", "read_document", "search_documents", "skipped", "tools"}


def test_ask_reads_standard_input_and_keeps_no_copy_of_it(cache):
    with StandIn(['"Mara keeps the lighthouse key"']) as server:
        options = {"OPENAI_BASE_URL": f"{server.url}/v1", "TIMESLIP_MODEL": "openai/stand-in"}
        done = cli("ask", "Who?", "-", "--json", stdin="Hello\nMara keeps the lighthouse key.", **options)
    [source] = json.loads(done.stdout)["sources"]
    assert (source["path"], source["place"]) == ("<stdin>", "line 2")
    assert not cache.exists()


def test_chat_refuses_standard_input():
    done = cli("chat", "-", stdin="")
    assert done.returncode
    assert "use timeslip ask" in done.stderr


def test_a_file_is_read_again_only_if_its_bytes_or_the_analyser_change(folder, monkeypatch):
    first, reads, read = seen(folder), [], readers.read
    monkeypatch.setattr(readers, "read", lambda *arguments: reads.append(1) or read(*arguments))
    folder = folder.rename(folder.with_name("moved"))
    assert (seen(folder), reads) == (first, [])
    before = (folder / "b.txt").stat()
    make(folder, {"b.txt": "Olaf keeps the key."})
    os.utime(folder / "b.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "Olaf" in Library(folder).read_document("b.txt")
    monkeypatch.setattr(analysis, "VERSION", "next")
    Library(folder)
    assert len(reads) == 3


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"r", b"x")])
def test_a_damaged_cache_changes_nothing(folder, cache, damage):
    first = seen(folder)
    for entry in cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert seen(folder) == first


@pytest.mark.parametrize("where", ["b.txt", "cache"], ids=["unwritable", "among the files"])
def test_where_the_cache_is_changes_nothing(folder, monkeypatch, where):
    first = seen(folder)
    monkeypatch.setenv("TIMESLIP_CACHE", str(folder / where))
    assert seen(folder) == seen(folder) == first


def test_racing_writers_leave_one_private_entry_for_each_file(folder, cache):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(seen, [folder] * 4)
    assert others == [first] * 3
    assert [path.stat().st_mode & 0o077 for path in (cache, *cache.iterdir())] == [0] * 3


def test_entries_that_go_unused_are_deleted_and_nothing_else_is(folder, cache):
    Library(folder)
    make(cache, {"mine.txt": "not an entry"})
    for entry in cache.iterdir():
        os.utime(entry, (0, 0))
    Library(folder / "a.txt")
    assert sorted(entry.suffix for entry in cache.iterdir()) == [".timeslip", ".txt"]
