"""Turn a Llama or SmolLM3 model in safetensors into a quantised GGUF file, without torch."""

import json
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray
from tqdm import tqdm  # type: ignore[import-untyped]

from timeslip.errors import ModelError

# Below this many weights, 4 bits cost much of the little that a model knows, and 8 bits are fast enough.
_SMALL_MODEL = 500_000_000
# Rows are converted a slab at a time, which bounds memory and lets the cores share a tensor.
_SLAB = 256
# SmolLM3 has Llama's tensors. It differs in leaving RoPE out of every fourth layer, which llama.cpp knows by its name.
_ARCHITECTURES = ("llama", "smollm3")
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


@dataclass(frozen=True)
class _Tensor:
    """Where a tensor lies in a safetensors file. Mapped directly, as that library has no bfloat16 for NumPy."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def quantised(self, kind: Kind, rows: NDArray[np.intp]) -> NDArray[Any]:
        data = np.asarray(np.memmap(self.path, _DTYPES[self.dtype], "r", self.offset, self.shape)[rows])
        if self.dtype == "BF16":  # the upper half of a float32
            data = (data.astype(np.uint32) << 16).view(np.float32)
        return gguf.quantize(data.astype(np.float32, copy=False), kind)


def checked_size(folder: Path, download: int) -> int:
    """About how many bytes come of `download` bytes of safetensors. Raises `ModelError` if they cannot be converted.

    It needs only the small files, so call it before fetching the rest.
    """
    config = _read_json(folder / "config.json")
    architecture = config.get("model_type")
    if architecture not in _ARCHITECTURES:
        raise ModelError(f"its architecture is {architecture}, and only llama and smollm3 can be converted")
    if config.get("no_rope_layer_interval", 4) != 4:
        raise ModelError("llama.cpp can leave RoPE out of every fourth layer only")
    if config.get("quantization_config"):
        raise ModelError("its weights are already quantised")
    if _rope(config)["rope_type"] not in ("default", "llama3"):
        raise ModelError(f"its RoPE scaling, {_rope(config)['rope_type']}, cannot be converted")
    _pre_tokenizer(_read_json(folder / "tokenizer.json"))
    weights = download // 2
    if config.get("dtype", config.get("torch_dtype")) == "float32":
        weights = download // 4
    at_eight_bits = weights
    if weights >= _SMALL_MODEL:
        at_eight_bits = config.get("vocab_size", 0) * config.get("hidden_size", 0)
    return int(at_eight_bits * 8.5 + (weights - at_eight_bits) * 4.5) // 8  # half a bit goes to each block's scale


def convert(folder: Path, target: Path) -> None:
    """Write the checked model in `folder` to `target`, with a progress bar on stderr. Raises `ModelError`."""
    config = _read_json(folder / "config.json")
    tensors = _find_tensors(folder, config["num_hidden_layers"])
    weights = sum(math.prod(tensor.shape) for tensor in tensors.values())
    kinds = {name: _kind(name, tensor, weights) for name, tensor in tensors.items()}

    writer = gguf.GGUFWriter(target, config["model_type"])
    _describe_model(writer, config)
    _describe_tokenizer(writer, folder, config["vocab_size"])
    factors = _rope_factors(config)
    if factors is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    for name, tensor in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name]))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kinds[name])

    with (
        closing(writer),
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        tqdm(desc="Converting", total=weights, unit=" weights", unit_scale=True, leave=False) as bar,
    ):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        if factors is not None:
            writer.write_tensor_data(factors)
        for name, tensor in tensors.items():
            rows = _row_order(name, tensor.shape[0], config)
            slabs = np.array_split(rows, math.ceil(len(rows) / _SLAB))
            writer.write_tensor_data(np.concatenate(list(pool.map(partial(tensor.quantised, kinds[name]), slabs))))
            bar.update(math.prod(tensor.shape))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise ModelError(f"it has no valid {path.name}") from error


def _find_tensors(folder: Path, layers: int) -> dict[str, _Tensor]:
    """The tensors of every shard, under their GGUF names."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        for key, entry in header.items():
            if key == "__metadata__" or key.endswith(".inv_freq"):  # llama.cpp derives the frequencies itself
                continue
            name = names.get_name(key, try_suffixes=(".weight", ".bias"))
            if name is None or entry["dtype"] not in _DTYPES:
                raise ModelError(f"its tensor {key} ({entry['dtype']}) cannot be converted")
            tensors[name] = _Tensor(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
    return tensors


def _kind(name: str, tensor: _Tensor, weights: int) -> Kind:
    if len(tensor.shape) == 1:
        return Kind.F32
    if tensor.shape[-1] % 32:  # both quantised types work in blocks of 32
        return Kind.F16
    # The output layer, often shared with the embedding, suffers most from rounding.
    if weights < _SMALL_MODEL or name in ("token_embd.weight", "output.weight"):
        return Kind.Q8_0
    return Kind.Q4_0  # llama.cpp repacks this type for its fastest CPU kernels, on x86 and on ARM


def _row_order(name: str, count: int, config: Mapping[str, Any]) -> NDArray[np.intp]:
    """Hugging Face rotates the first half of a head against the second; llama.cpp rotates neighbouring rows."""
    rows = np.arange(count)
    if ".attn_q." in name or ".attn_k." in name:
        return rows.reshape(-1, 2, _head_size(config) // 2).transpose(0, 2, 1).ravel()
    return rows


def _head_size(config: Mapping[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """The RoPE settings, whichever of their historical spellings the config uses."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10_000), "rope_type": given.get("type", "default"), **given}


def _rope_factors(config: Mapping[str, Any]) -> NDArray[np.float32] | None:
    """Llama 3.1 and later slow their low frequencies down; llama.cpp takes the divisors as a tensor."""
    rope, size = _rope(config), _head_size(config)
    if rope["rope_type"] != "llama3":
        return None
    turns = rope["original_max_position_embeddings"] / (
        2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    )
    speed = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1])
    return np.asarray(1 / speed, dtype=np.float32)


def _describe_model(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _pre_tokenizer(tokenizer: Mapping[str, Any]) -> str:
    """llama.cpp's name for the way text is split. A wrong guess would quietly make the model worse, so refuse."""
    first = tokenizer.get("pre_tokenizer") or {}
    match first.get("pretokenizers", [first]):
        case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
            return "smollm"
        case [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel"}] if (
            pattern.startswith("(?i:'s|") and r"\p{N}{1,3}" in pattern
        ):
            return "llama-bpe"
        case [{"type": "ByteLevel"}]:
            return "gpt-2"
    raise ModelError("its tokenizer is not a byte-level BPE in the style of SmolLM, Llama 3 or GPT-2")


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    tokens = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    # The embedding is often padded beyond the last real token.
    table = [tokens.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list([text for text, _ in table])
    writer.add_token_types([kind for _, kind in table])
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)  # or llama.cpp adds one that the model was not trained with
    special.add_to_gguf(writer, quiet=True)
