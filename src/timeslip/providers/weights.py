"""Find a model's GGUF file: on disk, in our cache, or on Hugging Face."""

import math
import os
import re
import shutil
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from timeslip import folders
from timeslip.errors import ModelError, needs_extra

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_SAFETENSORS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_SHARD = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")
# Among a repo's GGUF files: 4 bits, the fastest on a CPU first.
_PREFERRED = ("q4_0", "q4_k_m", "q4", "q5", "q6", "q8", "f16")

# GGUF's value types, and the bytes taken by those of a fixed size.
_STRING, _ARRAY = 8, 9
_WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}


@dataclass(frozen=True)
class Weights:
    path: Path
    trained_length: int
    chat_template: str
    own_template: str  # to use in place of the file's, if not empty
    count: float  # how many weights; infinite for a model so large that it comes in shards


def find(source: str) -> Weights:
    """The weights at a `.gguf` path or in a Hugging Face repo, which is fetched once. Raises `ModelError`."""
    if source.lower().endswith(".gguf") and not _is_cached(source):
        return _describe(Path(source).expanduser())
    if not _REPO.fullmatch(source):
        raise ModelError(f"local/{source} is neither a Hugging Face repo (owner/name) nor the path of a .gguf file")
    if not _is_cached(source):
        _install(source)
    return _describe(min(_folder(source).glob("*.gguf")))  # llama.cpp finds the other shards from the first


def _folder(repo: str) -> Path:
    return folders.cache() / "models" / repo


def _is_cached(source: str) -> bool:
    return bool(_REPO.fullmatch(source)) and any(_folder(source).glob("*.gguf"))


def _install(repo: str) -> None:
    """Build the repo's folder under another name and rename it, so that it is either whole or absent."""
    with needs_extra("the embedded model", "local"):
        from filelock import FileLock

    folder = _folder(repo)
    # A fixed name: the next attempt reuses and removes whatever an interrupted one downloaded.
    staging = folder.with_name(f".{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if _is_cached(repo):  # another process did the work while we waited
                return
            result = staging / "result"
            shutil.rmtree(result, ignore_errors=True)
            result.mkdir(parents=True)
            _fetch(repo, staging / "download", result)
            for path in result.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            shutil.rmtree(folder, ignore_errors=True)
            result.rename(folder)
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise ModelError(f"cannot write {folder}: {error.strerror}; set TIMESLIP_CACHE to another folder") from error


def _fetch(repo: str, download: Path, result: Path) -> None:
    with needs_extra("the embedded model", "local"):
        from huggingface_hub import RepoFile, hf_hub_download, list_repo_tree

        from timeslip.providers import conversion

    def get(names: list[str]) -> list[Path]:
        with _asking_the_hub(repo):
            return [Path(hf_hub_download(repo, name, local_dir=download)) for name in names]

    with _asking_the_hub(repo):
        files = {file.path: file.size for file in list_repo_tree(repo, recursive=True) if isinstance(file, RepoFile)}
    if ready := _choose_gguf(list(files)):
        _announce(repo, {name: files[name] for name in ready}, download)
        for path in get(ready):
            path.rename(result / path.name)
        return
    shards = {name: size for name, size in files.items() if _SAFETENSORS.fullmatch(name)}
    if not shards:
        raise ModelError(f"{repo} holds neither GGUF nor safetensors weights")
    get([name for name in files if name in _DESCRIPTIONS])
    with _converting(repo):
        converted = conversion.checked_size(download, sum(shards.values()))
    _announce(repo, shards, download, converted)
    get(list(shards))
    with _converting(repo):
        conversion.convert(download, result / "model.gguf")


def _announce(repo: str, sizes: dict[str, int], download: Path, converted: int = 0) -> None:
    """Say how much is about to be downloaded, or raise `ModelError` if the disk has no room for it."""
    total, folder = sum(sizes.values()), _folder(repo)
    needed = converted + sum(size for name, size in sizes.items() if not (download / name).exists())
    free = shutil.disk_usage(folder.parent).free
    if needed > free:
        raise ModelError(
            f"{repo} needs {_gigabytes(needed)} to install, and the disk of {folder.parent} has {_gigabytes(free)} "
            "free: make room, or set TIMESLIP_CACHE to a folder on another disk"
        )
    kept = _gigabytes(converted or total)
    print(
        f"Downloading {repo} from Hugging Face, once: {_gigabytes(total)}, kept as {kept} in {folder}", file=sys.stderr
    )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


@contextmanager
def _converting(repo: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, ValueError, KeyError) as error:
        cause = f"it does not define {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"cannot convert {repo}: {cause}; name a GGUF build of it instead") from error


def _choose_gguf(files: list[str]) -> list[str]:
    """The files of one build: a single file, or all its shards."""
    # The other two are a vision encoder and calibration data.
    builds = [name for name in files if name.endswith(".gguf") and not re.search("mmproj|imatrix[^-_]", name)]
    if not builds:
        return []
    best = min(builds, key=lambda name: ([kind not in name.lower() for kind in _PREFERRED], len(name), name))
    return [name for name in builds if _SHARD.sub(r"\1", name) == _SHARD.sub(r"\1", best)]


@contextmanager
def _asking_the_hub(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client lets the errors of its HTTP library through
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            advice = "check the name, or set HF_TOKEN"
            raise ModelError(f"Hugging Face has no model {repo} that you may read; {advice}") from error
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(f"cannot download {repo} from Hugging Face: {cause}") from error


def _describe(path: Path) -> Weights:
    try:
        with path.open("rb") as file:
            fields, count = _read_header(file)
        length = fields[fields[b"general.architecture"] + b".context_length"]
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    except (KeyError, ValueError, struct.error) as error:
        raise ModelError(f"{path} is not a GGUF language model, or is damaged") from error
    template = fields.get(b"tokenizer.chat_template.tool_use") or fields.get(b"tokenizer.chat_template", b"")
    own = ""
    if fields[b"general.architecture"] == b"smollm3" and b"tool_calls" not in template:
        own = (Path(__file__).parent / "smollm3.jinja").read_text()
    if _SHARD.search(path.name):
        count = math.inf
    return Weights(path.resolve(), int.from_bytes(length, "little"), template.decode(errors="replace"), own, count)


def _read_header(file: BinaryIO) -> tuple[dict[bytes, bytes], float]:
    """Its single values, undecoded, and the number of weights. `gguf.GGUFReader` spends seconds on the vocabulary."""
    size = os.fstat(file.fileno()).st_size

    def number(code: str) -> int:
        return int(struct.unpack(code, file.read(struct.calcsize(code)))[0])

    def value(kind: int) -> bytes:
        if kind == _ARRAY:
            kind = number("<I")
            for _ in range(number("<Q")):
                value(kind)
            return b""
        length = number("<Q") if kind == _STRING else _WIDTHS[kind]
        if length > size or len(data := file.read(length)) < length:
            raise ValueError("a value runs past the end of the file")
        return data

    def weights_of_tensor() -> int:
        value(_STRING)  # its name
        weights = math.prod(number("<Q") for _ in range(number("<I")))
        file.seek(12, os.SEEK_CUR)  # its type and its offset
        return weights

    magic, version, tensors, count = struct.unpack("<4sIQQ", file.read(24))
    if magic != b"GGUF" or version < 2:
        raise ValueError("wrong signature")
    fields = {value(_STRING): value(number("<I")) for _ in range(count)}
    return fields, sum(weights_of_tensor() for _ in range(tensors))
