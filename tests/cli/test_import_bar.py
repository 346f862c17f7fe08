import json

from samples import assistant, cli, user


def test_an_import_shows_its_progress_on_a_terminal_and_nowhere_else(tmp_path):
    log = tmp_path / "[red]chat.json"
    log.write_text(json.dumps([user("Hi"), assistant("Hello")]))
    command = "import", log, "--json", "--store", tmp_path / "store.db"
    shown = cli(*command, FORCE_COLOR="1", TERM="xterm")
    assert "[red]chat.json" in shown.stderr
    assert "100%" in shown.stderr
    assert json.loads(shown.stdout)["added"] == 2
    assert cli(*command).stderr == ""
