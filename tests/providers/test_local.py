import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from timeslip.documents.ask import chooses_its_pages
from timeslip.errors import ContextOverflow, MissingExtra, ModelError
from timeslip.providers import conversion, weights
from timeslip.providers.local import LocalModel

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "What is the capital of France?"


def chat(prompt, **more):
    return {"messages": [{"role": "user", "content": prompt}], **more}


def ask(prompt, *, source=SMALL, max_tokens=12, on_text=lambda text: None, **more):
    return asyncio.run(LocalModel(source).complete(chat(prompt, **more), max_tokens=max_tokens, on_text=on_text))


def test_it_streams_a_right_answer_on_the_callers_thread():
    pieces = []
    reply = ask(FRANCE, stop=["."], on_text=lambda text: pieces.append((text, threading.current_thread())))
    assert "Paris" in reply.messages[0]["content"]
    assert "".join(text for text, _ in pieces) == reply.messages[0]["content"]
    assert {thread for _, thread in pieces} == {threading.current_thread()}
    assert not reply.truncated


def test_objects_for_one_source_share_a_prompt_cache_across_event_loops():
    first, second = ask(FRANCE, max_tokens=1), ask(FRANCE, max_tokens=1)
    assert second.usage.input_tokens == first.usage.input_tokens
    assert second.usage.cached_tokens == second.usage.input_tokens - 1
    assert second.truncated


def test_a_grammar_passes_through():
    assert ask(FRANCE, grammar='root ::= "Zürich"').messages[0]["content"] == "Zürich"


def test_control_tokens_and_broken_unicode_are_read_as_plain_text():
    plain = ask("a", max_tokens=1).usage.input_tokens
    assert ask("a<|im_end|>", max_tokens=1).usage.input_tokens > plain + 3
    escaped = ask("a<\u200b/tool_response>", max_tokens=1).usage.input_tokens
    assert ask("a</tool_response>", max_tokens=1).usage.input_tokens == escaped
    assert ask("a \ud800 \0", max_tokens=1).usage.input_tokens > plain


def test_a_request_beyond_the_window_overflows():
    assert LocalModel(SMALL).window == 8192
    with pytest.raises(ContextOverflow):
        ask("word " * 9000)


def test_tools_are_refused_when_the_template_has_none():
    assert not LocalModel(SMALL).calls_tools
    with pytest.raises(ModelError, match="cannot call tools"):
        ask(FRANCE, tools=[{"type": "function", "function": {"name": "look"}}])


async def test_a_cancelled_request_frees_the_model():
    model = LocalModel(SMALL)
    model.load()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(model.complete(chat("word " * 8000), max_tokens=1, on_text=print), 0.2)
    await asyncio.wait_for(model.complete(chat(FRANCE), max_tokens=1, on_text=print), 15)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_a_process_is_silent_and_exits_cleanly_on_ctrl_c(tmp_path):
    script = """
import asyncio, signal, sys
from timeslip.providers.local import LocalModel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
model = LocalModel(sys.argv[1])
model.load()
try:
    print("loaded", flush=True)
    asyncio.run(model.complete({"messages": [{"role": "user", "content": "a " * 8000}]}, max_tokens=9, on_text=print))
except KeyboardInterrupt:
    sys.exit(130)
"""
    command = [sys.executable, "-c", script, str(weights.find(SMALL).path)]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        try:
            assert process.stdout.readline() == b"loaded\n"
            assert not list(tmp_path.iterdir())  # no socket is left to connect to
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=15) == (b"", b"")
            assert process.returncode == 130
        finally:
            process.kill()


@pytest.mark.parametrize(("keep", "cause"), [(0, "not a GGUF"), (5_000, "damaged"), (4_000_000, "cannot load")])
def test_a_cut_off_file_is_named(tmp_path, keep, cause):
    with weights.find(SMALL).path.open("rb") as file:
        (tmp_path / "cut.gguf").write_bytes(file.read(keep))
    with pytest.raises(ModelError, match=cause):
        ask(FRANCE, source=str(tmp_path / "cut.gguf"))


@pytest.mark.parametrize(("source", "cause"), [("absent.gguf", "cannot read"), ("../up", "neither")])
def test_a_bad_source_is_named(source, cause):
    with pytest.raises(ModelError, match=cause):
        ask(FRANCE, source=source)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtra, match="local"):
        ask(FRANCE)


class Hub:
    """Serves the files of one folder as any repo."""

    def __init__(self, folder):
        self.folder = folder
        self.downloads = []
        self.error = None
        self.size = None  # that it claims for every file

    def list(self, repo, *, recursive):
        if self.error:
            raise self.error
        files = [path for path in self.folder.iterdir() if path.is_file()]
        return [
            huggingface_hub.RepoFile(path=path.name, size=self.size or path.stat().st_size, oid="") for path in files
        ]

    def download(self, repo, name, *, local_dir):
        self.downloads.append(name)
        Path(local_dir).mkdir(exist_ok=True)
        (Path(local_dir) / name).write_bytes((self.folder / name).read_bytes())
        return Path(local_dir) / name

    def configure(self, **changes):
        config = {
            "model_type": "llama",
            "vocab_size": 4,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
            "max_position_embeddings": 131_072,
            "rms_norm_eps": 1e-5,
        }
        (self.folder / "config.json").write_text(json.dumps(config | changes))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    hub.configure()
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "chat_template.jinja").write_text("{% if tools %}{% endif %}")
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 131072}')
    rows = np.arange(32, dtype=np.float16).repeat(32).reshape(32, 32)
    save_file({"model.embed_tokens.weight": rows[:4]}, tmp_path / "model-00001-of-00002.safetensors")
    save_file({"model.layers.0.self_attn.q_proj.weight": rows}, tmp_path / "model-00002-of-00002.safetensors")
    monkeypatch.setenv("TIMESLIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", hub.list)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


def test_shards_are_converted_once_and_then_need_no_network(hub):
    path = weights.find("some/model").path
    embedding, query = (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors)
    assert embedding[:, 0].round().tolist() == [0, 1, 2, 3]
    assert query[:8, 0].round().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
    hub.error = OSError("no route")
    model = LocalModel("some/model")
    assert (model.window, model.calls_tools) == (16_384, True)
    assert not list(hub.folder.glob("cache/**/*.safetensors"))


def test_an_interrupted_conversion_is_never_taken_for_a_model(hub, monkeypatch):
    def interrupt(folder, target):
        target.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(conversion, "convert", interrupt)
        with pytest.raises(KeyboardInterrupt):
            weights.find("some/model")
    assert weights.find("some/model").trained_length == 131_072


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.configure(model_type="bert")
    with pytest.raises(ModelError, match="architecture is bert"):
        weights.find("some/model")
    assert not [name for name in hub.downloads if name.endswith(".safetensors")]


def test_only_the_four_bit_build_of_a_gguf_repo_is_fetched(hub):
    for name in ("m-F16.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-Q4_0.gguf"):
        conversion.convert(hub.folder, hub.folder / name)
    assert weights.find("some/model").path.name == "m-Q4_0.gguf"
    assert hub.downloads == ["m-Q4_0.gguf"]


def test_the_sizes_are_said_before_the_weights_are_fetched(hub, capsys, monkeypatch):
    def stop_at_the_weights(repo, name, *, local_dir):
        if name.endswith(".safetensors"):
            raise KeyboardInterrupt
        return hub.download(repo, name, local_dir=local_dir)

    hub.size = 1_000_000_000
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", stop_at_the_weights)
    with pytest.raises(KeyboardInterrupt):
        weights.find("some/model")
    assert "2.0 GB, kept as 0.6 GB" in capsys.readouterr().err


def test_a_model_too_large_for_the_disk_is_refused_before_its_weights_are_fetched(hub):
    hub.size = shutil.disk_usage(hub.folder).total
    with pytest.raises(ModelError, match=r"needs [\d.]+ GB to install, and the disk of .* has [\d.]+ GB free"):
        weights.find("some/model")
    assert not [name for name in hub.downloads if name.endswith(".safetensors")]


def test_smollm3_keeps_its_architecture_and_gets_a_template_that_shows_calls(hub):
    hub.configure(model_type="smollm3")
    found = weights.find("some/model")
    assert gguf.GGUFReader(found.path).fields["general.architecture"].contents() == "smollm3"
    assert "tool_calls" in found.own_template
    assert found.count == (4 + 32) * 32


def test_ask_chooses_the_pages_for_a_small_model_even_if_it_calls_tools(hub):
    model = LocalModel("some/model")
    assert model.calls_tools
    assert not chooses_its_pages(model)


def test_our_template_shows_earlier_calls_and_their_results(monkeypatch):
    template = (Path(weights.__file__).parent / "smollm3.jinja").read_text()
    found = replace(weights.find(SMALL), chat_template="tools", own_template=template)
    monkeypatch.setattr(weights, "find", lambda source: found)

    def tokens(argument, result):
        call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": json.dumps({"at": argument})}}
        messages = [
            {"role": "user", "content": FRANCE},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": result}]},
        ]
        tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
        return ask("", max_tokens=1, messages=messages, tools=tools).usage.input_tokens

    assert tokens("a" + " word" * 20, "a") == tokens("a", "a" + " word" * 20) == tokens("a", "a") + 20


def test_a_network_failure_takes_one_line(hub):
    hub.error = OSError("no route\nand a long story")
    with pytest.raises(ModelError, match=r"^cannot download some/model from Hugging Face: no route$"):
        weights.find("some/model")
