import json
import os
import subprocess

import pytest
from made_files import documents_of
from samples import cli, flat
from standin import Say, StandIn

import timeslip
from timeslip.documents import Library
from timeslip.errors import InvalidInput

# Put together here, so that no scanner takes this file for a leak.
KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEowIBAAKCAQEAwalrus\n"
RANDOM = "q7Zp2Lx9" * 5


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(*paths):
    return {os.path.basename(document.path) for document in documents_of(Library(paths))}


def git(folder, *words):
    subprocess.run(["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a", *words], check=True)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path):
    make(tmp_path / "project", {"notes.txt": "Mara does the deploy."})
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, "walrus") for name in ["deploy/id_rsa", "Production.ENV", "service-account.json", "tls.key"]),
        *((name, "walrus") for name in ["secrets.prod.yaml", "aws/credentials", "secrets/db", "main.tfstate"]),
        ("backup.txt", "Words. " * 2_000 + KEY),
        ("robot.json", json.dumps({"key": KEY})),
        ("page.html", f"<pre>{KEY}</pre>"),
        ("todo.md", f"Use ghp_{RANDOM} for now."),
        ("run.sh", f"export SOME_TOKEN={RANDOM}"),
        ("settings.py", f'SECRET_KEY = "{RANDOM}"'),
        ("db.py", 'connect("postgresql://app:walrus@db/app")'),
        ("app.yaml", "db:\n  password: walrus\n"),
        ("wp-config.php", f"<?php define('DB_PASSWORD', '{RANDOM}');"),
        ("config.php", "<?php define( 'DB_PASSWORD', 'walrus' );"),
        ("Db.java", f'settings.setProperty("password", "{RANDOM}");'),
        ("local.py", "DATABASES = {'PASSWORD': 'Summer2024!'}"),
        ("app.py", f"app.config['SECRET_KEY'] = '{RANDOM}'"),
        ("appsettings.json", '{"Main": "Server=db;Pwd=walrus;User Id=sa"}'),
        ("Db.cs", f'Open("Server=db;Pwd={RANDOM};");'),
        ("web.config", '<add key="DbPassword" value="walrus" />'),
        ("pod.yaml", "- name: DB_PASSWORD\n  value: walrus\n"),
        ("deploy.sh", "export DB_PASSWORD=correcthorsebattery\n"),
        ("start.sh", "PGPASSWORD=walrus psql app\n"),
        ("noted.yaml", "password: walrus  # for now\n"),
        ("phrase.toml", 'passphrase = "correct horse battery"'),
        ("locales/en.json", f'{{"api_key": "{RANDOM}"}}'),
        *(("db.yaml", f"password: {sign}2kXq9!fjq0Pzz81\n") for sign in "$%@!*~/."),
    ],
    ids=lambda value: value[:20],
)
def test_credentials_are_listed_and_not_read_unless_named_and_are_never_cached(project, cache, name, text):
    make(project, {name: text})
    assert read(project, project / name) == read(project / name, project) == {"notes.txt", os.path.basename(name)}
    assert read(project) == {"notes.txt"}
    [skipped] = Library(project).skipped
    assert skipped.path == str(project / name)
    assert skipped.reason.startswith("credentials")
    assert len(list(cache.iterdir())) == 1


def test_files_that_only_speak_of_credentials_are_read(project):
    files = {
        "secrets.py": "token = self.next_token\npassword = getpass()\napi_key = os.environ['API_KEY']",
        "credentials.md": "export API_KEY=your-key-here\nThe password: choose a long one.\npostgres://user:password@db",
        "id_rsa.pub": "ssh-rsa AAAAB3NzaC1yc2E",
        "app.env.example": "PASSWORD=",
        "compose.yaml": "password: ${PASSWORD}\nmax_tokens: 4096",
        "ci.yaml": 'password: $DB_PASSWORD_2\nsecret: !vault |\napi_key: /run/keys/api\npasswd: "Enter it here"',
        "run.sh": 'PASSWORD="$1"\nDB_PASS=$db_pass\nSECRET=$(cat key)\nPWD=`pwd`\nread -p "Password: " password',
        "events.py": 'RESET_PASSWORD = "reset_password"\nFIELDS = ["PASSWORD", "email"]\nlogin(password="walrus")',
        "package.json": '{"generate-password": "1.7.1", "a-secret": "^2.0.0-beta.12a", "b-secret": "workspace:*"}',
        "labels.json": '{"password": "Forgotten your password?"}',
        "de.json": '{"password": "Passwort"}',
    }
    make(project, files)
    assert read(project) == {"notes.txt", *files}


def test_text_that_was_read_as_a_translation_is_still_credentials_as_settings(project):
    make(project, dict.fromkeys(["locales/nl/login.json", "settings.json"], '{"password": "Wachtwoord"}'))
    assert read(project) == read(project) == {"notes.txt", "login.json"}


def test_ask_sends_no_credential_even_in_a_search_preview(project):
    make(project, {"deploy/id_rsa": KEY, "production.env": "DEPLOY=walrus", "deploy.txt": KEY})
    calls = [("search_documents", {"query": "deploy"}), ("read_document", {"path": "production.env"})]
    with StandIn([Say(calls=calls), "Mara", "Mara"]) as server:
        options = {"OPENAI_BASE_URL": f"{server.url}/v1", "TIMESLIP_MODEL": "openai/stand-in"}
        done = cli("ask", "Who does the deploy?", project, "--json", **options)
    assert len(json.loads(done.stdout)["skipped"]) == 3
    sent = "".join(flat(request.body) for request in server.requests)
    assert "Mara does the deploy" in sent
    assert "walrus" not in sent


@pytest.mark.parametrize("with_git", [True, False])
def test_every_list_of_ignored_files_applies_in_a_linked_worktree(project, home, monkeypatch, with_git):
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "First")
    git(project, "worktree", "add", "../linked")
    make(home, {".config/git/ignore": "global.txt\n/app/anchored.txt"})
    make(project, {".git/info/exclude": "excluded.txt", "../linked/.gitignore": "parent.txt"})
    app = project.parent / "linked" / "app"
    make(app, dict.fromkeys(["global.txt", "anchored.txt", "excluded.txt", "parent.txt", "kept.txt"], "words"))
    make(app, {"inner/.git/info/exclude": "nested.txt", "inner/nested.txt": "words"})
    if not with_git:
        monkeypatch.setenv("PATH", "")
    assert read(app) == {"kept.txt"}


@pytest.mark.parametrize("settings", ["home/.gitconfig", "project/.git/config"])
def test_a_list_that_git_settings_name_applies_and_without_git_the_folder_is_refused(
    project, home, monkeypatch, settings
):
    git(project, "init")
    make(home, {"list": "private.txt"})
    make(project, {"private.txt": "words"})
    git(project, "config", "--file", project.parent / settings, "core.excludesFile", "~/list")
    assert read(project) == {"notes.txt"}
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidInput, match="git is missing"):
        Library(project)
    assert read(project / "notes.txt") == {"notes.txt"}


def test_naming_an_ignored_folder_does_not_lift_the_other_rules(project):
    make(project, {".git/HEAD": "", ".gitignore": "build/\n*.log", "build/a.txt": "words", "build/a.log": "words"})
    assert read(project / "build") == {"a.txt"}


@pytest.mark.parametrize(
    "erase",
    [
        lambda store, path: store.redact("Mara does the deploy"),
        lambda store, path: store.redact("a text that only the cache might hold"),
        lambda store, path: store.delete("chat"),
        lambda store, path: cli("redact", "Mara does the deploy", "--yes", "--store", path),
        lambda store, path: cli("delete", "chat", "--yes", "--store", path),
        lambda store, path: cli("prune", "--older-than", "0h", "--yes", "--store", path),
    ],
    ids=["redact", "redact nothing", "delete", "redact command", "delete command", "prune command"],
)
def test_erasing_leaves_no_text_in_the_cache_and_a_dry_run_leaves_it_all(project, cache, tmp_path, erase):
    page = Library(project).read_document("notes.txt")
    make(cache, {"mine.txt": "not an entry"})
    with timeslip.open(tmp_path / "store.db") as store:
        store.timeline("chat").append({"role": "user", "content": page})
        store.redact("Mara does the deploy", dry_run=True)
        assert len(list(cache.iterdir())) == 2
        erase(store, tmp_path / "store.db")
    assert [entry.name for entry in cache.iterdir()] == ["mine.txt"]
