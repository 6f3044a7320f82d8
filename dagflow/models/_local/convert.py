"""Converts safetensors to a GGUF file, for the SmolLM family only.

Other models' publishers offer GGUF files, and llama.cpp has a converter for the rest.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from dagflow._extras import require
from dagflow._progress import bar
from dagflow.models._errors import ModelError

VERSION = 1
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "SmolLM3ForCausalLM": "smollm3"}
# How each splits text before it is tokenized: the stages, and llama.cpp's name for them.
_SPLITTERS = {
    "llama": (["Digits", "ByteLevel"], "smollm"),
    "smollm3": (["Split", "ByteLevel"], "smaug-bpe"),
}
_FOUR_BITS_FROM = 5_000_000_000  # Bytes of weights. A smaller model loses too much at four bits.
# A small share of the weights, on which rounding does the most harm.
_FINE = re.compile(r"^(token_embd|output)\.|attn_[kv]\.")
_FLOATS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_LONGEST_HEADER = 100_000_000
_ADVICE = "use a GGUF repository of this model, or llama.cpp's convert_hf_to_gguf.py"


def read_config(path: Path) -> dict[str, Any]:
    config = _read(path)
    architectures = config.get("architectures") or ["unknown"]
    if architectures[0] not in _ARCHITECTURES or config.get("rope_scaling"):
        raise ModelError(
            f"cannot convert the {architectures[0]} architecture, only "
            f"{' and '.join(_ARCHITECTURES)} with no rope scaling; {_ADVICE}"
        )
    return config


def convert(folder: Path, target: Path) -> None:
    gguf = require("gguf", "local")
    config = read_config(folder / "config.json")
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads", heads)

    architecture = _ARCHITECTURES[config["architectures"][0]]
    writer = gguf.GGUFWriter(target, architecture, use_temp_file=True)
    # Finished tensors wait on this disk, since the usual temporary folder may be in memory.
    writer.temp_file = tempfile.TemporaryFile(dir=target.parent)  # noqa: SIM115
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_theta", 10000.0))
    _add_vocabulary(gguf, writer, folder, config["vocab_size"], architecture)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    files = sorted(folder.glob("*.safetensors"))
    size = sum(file.stat().st_size for file in files)
    eight_bits, four_bits = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0
    with bar("Converting the model", size, "bytes") as progress:
        for name, values, stored in chain.from_iterable(map(_tensors, files)):
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates adjacent rows of a head; the original pairs its two halves.
                count = heads if "q_proj" in name else kv_heads
                halves = values.reshape(count, 2, -1, values.shape[1])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if values.ndim == 2:
                kind = eight_bits if size < _FOUR_BITS_FROM or _FINE.search(name) else four_bits
                writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
            else:
                writer.add_tensor(name, values)
            progress.update(stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(gguf: Any, writer: Any, folder: Path, size: int, architecture: str) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    stages, splitting = _SPLITTERS[architecture]
    if [splitter["type"] for splitter in splitters] != stages:
        raise ModelError(f"cannot convert this model's tokenizer, only SmolLM's; {_ADVICE}")
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = gguf.TokenType
    # A control token is left out of a reply's text, where `<tool_call>` and `<think>` must stay.
    added = {
        token["id"]: kinds.CONTROL if token.get("special", True) else kinds.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    tokens |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in range(size)])
    writer.add_token_types([added.get(number, kinds.NORMAL) for number in range(size)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(file: Path) -> Iterator[tuple[str, Any, int]]:
    """Each as 32-bit floats, with its stored size. safetensors reads BF16 only all at once."""
    numpy = require("numpy", "local")
    try:
        with file.open("rb") as source:
            start = 8 + min(int.from_bytes(source.read(8), "little"), _LONGEST_HEADER)
            header = json.loads(source.read(start - 8))
            header.pop("__metadata__", None)
            for name, tensor in header.items():
                if (kind := _FLOATS.get(tensor["dtype"])) is None:
                    raise ModelError(f"cannot convert {tensor['dtype']} weights; {_ADVICE}")
                first, last = tensor["data_offsets"]
                source.seek(start + first)
                values = numpy.frombuffer(source.read(last - first), kind).reshape(tensor["shape"])
                if tensor["dtype"] == "BF16":  # The top half of a 32-bit float.
                    values = values.astype("<u4")
                    values <<= 16
                    yield name, values.view("<f4"), last - first
                else:
                    yield name, values.astype("<f4"), last - first
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"cannot read {file} ({error}); check that the file is whole") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path} ({error}); {_ADVICE}") from None
