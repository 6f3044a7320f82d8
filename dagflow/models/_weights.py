"""Gets from a repository's name or a path to a GGUF file."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from dagflow._extras import require
from dagflow.models._errors import ModelError

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
_PREFERRED = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def find_gguf(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is no GGUF file; for safetensors, give their folder")
        return path
    if path.is_dir():
        return _in_folder(path, None)
    named = _REPOSITORY.fullmatch(source)
    if not named or named[1].endswith(".gguf"):
        raise ModelError(f"{source!r} is no file, folder or Hugging Face repository (owner/name)")
    return _in_folder(_download(named[1], named[2]), named[2])


def pick(names: list[str], wanted: str | None) -> list[str]:
    """The GGUF file to use, with its other shards if it is split."""
    files = sorted(n for n in names if n.endswith(".gguf") and "mmproj" not in n)
    for mark in [wanted.lower()] if wanted else [*_PREFERRED, ""]:
        if first := next((name for name in files if mark in name.lower()), None):
            return [name for name in files if _SHARD.sub("", name) == _SHARD.sub("", first)]
    if wanted:
        raise ModelError(
            f"no GGUF file matches {wanted!r}; there are: {', '.join(files) or 'none'}"
        )
    return []


def _download(repository: str, wanted: str | None) -> Path:
    from dagflow.models._convert import read_config

    hub = require("huggingface_hub", "local")
    try:
        patterns = pick(hub.list_repo_files(repository), wanted)
        if not patterns:
            read_config(Path(hub.hf_hub_download(repository, "config.json")))  # Refuse early.
            patterns = ["*.json", "*.jinja", "model*.safetensors"]
        return Path(hub.snapshot_download(repository, allow_patterns=patterns))
    except ModelError:
        raise
    except Exception as error:  # The hub raises its HTTP client's errors as well as its own.
        cached = [
            revision
            for repo in (hub.scan_cache_dir().repos if _hub_cache().is_dir() else ())
            if repo.repo_id == repository
            for revision in repo.revisions
        ]
        if cached:  # Offline, with an earlier download.
            return Path(max(cached, key=lambda revision: revision.last_modified).snapshot_path)
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(
            f"cannot download {repository!r} from Hugging Face ({cause}); check the name and the "
            "network, set HF_TOKEN for a gated model, or give the path of a GGUF file"
        ) from None


def _hub_cache() -> Path:
    return Path(require("huggingface_hub.constants", "local").HF_HUB_CACHE)


def _in_folder(folder: Path, wanted: str | None) -> Path:
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*.gguf")]
    if chosen := pick(names, wanted):
        return folder / chosen[0]
    weights = sorted(folder.glob("*.safetensors"))
    if not weights:
        raise ModelError(f"{folder} holds no .gguf or .safetensors file")
    from filelock import FileLock

    from dagflow.models._convert import VERSION, convert

    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime) for file in weights]
    digest = hashlib.sha256(repr((VERSION, stamp)).encode()).hexdigest()[:16]
    target = require("huggingface_hub", "local").cached_assets_path("dagflow") / f"{digest}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            convert(folder, target.with_suffix(".part"))
            target.with_suffix(".part").replace(target)
    return Path(target)
