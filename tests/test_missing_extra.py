"""Advice about a missing extra fits the way that timeslip was installed."""

import json
import sys

import pytest

from timeslip import MissingExtra

CLONE = {"url": "file:///src/timeslip", "dir_info": {}}
GIT = {"url": "https://example.com/timeslip", "vcs_info": {"vcs": "git", "commit_id": "abc123"}}


@pytest.mark.parametrize(
    ("marker", "origin", "advice"),
    [
        ("pyvenv.cfg", CLONE, 'run pip install "timeslip[local] @ file:///src/timeslip"'),
        ("pyvenv.cfg", {}, 'run pip install ".[local]"'),
        ("uv-receipt.toml", GIT, 'run uv tool install "timeslip[local] @ git+https://example.com/timeslip@abc123"'),
        ("pipx_metadata.json", CLONE, 'run pipx install --force "timeslip[local] @ file:///src/timeslip"'),
    ],
)
def test_the_advice_names_the_installer_and_the_source(tmp_path, monkeypatch, marker, origin, advice):
    (tmp_path / marker).touch()
    (record := tmp_path / "timeslip-0.1.0.dist-info").mkdir()
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert advice in str(MissingExtra("the embedded model", "local"))
