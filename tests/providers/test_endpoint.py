"""Default URLs are only inspected. Every request goes to the stand-in."""

import os
import subprocess
import sys

import pytest
from samples import flat
from standin import StandIn

import timeslip
from timeslip import Agent
from timeslip.providers.endpoint import Endpoint

GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
VARIABLES = [
    ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ("openai-responses", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
    ("google", "GEMINI_BASE_URL", "GEMINI_API_KEY"),
    ("google", "GEMINI_BASE_URL", "GOOGLE_API_KEY"),
    ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY"),
    ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
]


@pytest.fixture(autouse=True)
def no_ollama_host(monkeypatch):
    monkeypatch.delenv("OLLAMA_HOST", raising=False)


@pytest.mark.parametrize(
    ("provider", "written", "url"),
    [
        ("openai", None, "https://api.openai.com/v1"),
        ("openai-responses", None, "https://api.openai.com/v1"),
        ("anthropic", None, "https://api.anthropic.com"),
        ("google", None, GEMINI),
        ("openrouter", None, "https://openrouter.ai/api/v1"),
        ("ollama", None, "http://127.0.0.1:11434/v1"),
        ("google", "https://generativelanguage.googleapis.com/v1beta/", GEMINI),
        ("openrouter", "https://openrouter.ai/api", "https://openrouter.ai/api/v1"),
        ("openai", "https://x.test/", "https://x.test/v1"),
        ("openai", "https://x.test/gateway", "https://x.test/gateway"),
        ("openai", "https://x.test/chat/completions", "https://x.test"),
        ("anthropic", "https://x.test/gateway/v1/", "https://x.test/gateway"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", ":8000", "http://127.0.0.1:8000/v1"),
        ("ollama", '"box.test"', "http://box.test:11434/v1"),
        ("ollama", "::", "http://[::1]:11434/v1"),
        ("ollama", "[::1]:8000", "http://[::1]:8000/v1"),
        ("ollama", "http://0.0.0.0:11434/api/", "http://127.0.0.1:11434/v1"),
        ("ollama", "https://box.test/ollama", "https://box.test/ollama/v1"),
    ],
)
def test_a_url_is_understood_as_people_write_it(provider, written, url):
    assert Endpoint.of(provider, written, "key").url == url


@pytest.mark.parametrize("url", ["x.test", "ftp://x.test", "http://", "http://me:secret@x.test:port", "http://[::1"])
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(timeslip.InvalidInput, match="base_url must") as caught:
        Endpoint.of("openai", url, "key")
    assert "secret" not in str(caught.value)


def test_a_key_that_cannot_be_a_header_is_refused_without_being_quoted():
    with pytest.raises(timeslip.InvalidInput, match="api_key holds") as caught:
        Endpoint.of("openai", None, "secret\nmore")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("provider", "_", "key"), [row for row in VARIABLES if row[0] != "ollama"])
def test_a_missing_key_is_named(provider, _, key):
    with pytest.raises(timeslip.ModelError, match=key):
        Endpoint.of(provider, None, None)


@pytest.mark.parametrize(("provider", "url", "key"), VARIABLES)
def test_each_provider_reads_its_own_variables(provider, url, key, store, monkeypatch):
    with StandIn(key="ours") as server:
        monkeypatch.setenv(key, "ours\n")
        for suffix in ("", "/v1/"):
            monkeypatch.setenv(url, server.url + suffix)
            assert Agent(model=f"{provider}/maker/model", store=store).run_sync("Go").text == "ok"
    assert server.requests[0].body["model"] == "maker/model"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "ollama", "openrouter"])
def test_no_provider_is_sent_what_was_meant_for_another(provider, store, monkeypatch):
    for owner, _, key in VARIABLES:
        if not owner.startswith(provider):
            monkeypatch.setenv(key, "foreign")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "foreign")
    mark = "ours" if provider == "openai" else "foreign"
    monkeypatch.setenv("OPENAI_ORG_ID", mark)
    monkeypatch.setenv("OPENAI_PROJECT_ID", mark)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {mark}\nauthorization: Bearer {mark}")
    with StandIn() as server:
        monkeypatch.setenv(next(url for owner, url, _ in VARIABLES if owner == provider), server.url)
        Agent(model=f"{provider}/x", store=store).run_sync("Go")
    headers = server.requests[0].headers
    assert "foreign" not in flat(headers)
    assert ("openai-organization" in headers) == (provider == "openai")


@pytest.mark.parametrize("api_key", [None, "passed"])
@pytest.mark.parametrize("provider", sorted({row[0] for row in VARIABLES}))
def test_a_base_url_is_sent_only_what_was_passed_with_it(provider, api_key, store, monkeypatch):
    for name in [*(key for *_, key in VARIABLES), "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"]:
        monkeypatch.setenv(name, "ambient")
    custom = ["X-Gateway", "X-Team", "authorization", "Authorization", "x-api-key", "X-API-KEY", "openai-project"]
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "\n".join(f"{header}: ambient" for header in custom))
    with StandIn(key=api_key) as server:
        options = {"base_url": server.url, "api_key": api_key, "model_params": {"extra_headers": {"x-team": "given"}}}
        assert Agent(model=f"{provider}/x", store=store, **options).run_sync("Go").text == "ok"
    assert "ambient" not in flat(server.requests[0].headers)
    assert server.requests[0].headers["x-team"] == "given"


def test_the_usual_url_as_base_url_asks_for_a_key_to_be_passed(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    with pytest.raises(timeslip.ModelError, match="pass it as api_key"):
        Endpoint.of("openai", "https://api.openai.com/v1", None)


def test_no_sdk_is_imported_before_the_first_request():
    code = (
        "import sys, timeslip; timeslip.Agent(model='anthropic/x'); assert not {'openai', 'anthropic'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ANTHROPIC_API_KEY": "key"}, check=True)
