"""Gets from a repository's name or a path to a GGUF file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dagflow._extras import require
from dagflow._progress import bar_options
from dagflow.models._errors import ModelError

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
_PREFERRED = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.\w+$")
# Repositories also hold vision adapters, calibration data and small draft models.
_NOT_A_MODEL = re.compile(r"mmproj|imatrix[^/-]*$|(^|/)(mtp|eagle3|dflash|dspark)-[^/]*$", re.I)
_TO_CONVERT = {"config.json", "tokenizer.json", "tokenizer_config.json"}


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
    files = sorted(n for n in names if n.endswith(".gguf") and not _NOT_A_MODEL.search(n))
    # Tags match whole, so that F16 is not BF16. Failing that, Q4 stands for Q4_K_M.
    tags = [wanted] if wanted else _PREFERRED
    marks = [rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])" for tag in tags]
    marks.append(rf"(?<![a-z0-9]){re.escape(wanted or '')}")
    for mark in marks:
        if first := next((name for name in files if re.search(mark, name, re.I)), None):
            return [name for name in files if _SHARD.sub("", name) == _SHARD.sub("", first)]
    if wanted:
        raise ModelError(
            f"no GGUF file matches {wanted!r}; there are: {', '.join(files) or 'none'}"
        )
    return []


def _download(repository: str, wanted: str | None) -> Path:
    from dagflow.models._local.convert import read_config

    hub = require("huggingface_hub", "local")
    cached, files = _cached(repository, wanted)
    # A file that was once asked for by name need not be the default, so then the hub is asked.
    if cached and (wanted or not files or _PREFERRED[0] in files[0].lower()):
        return cached
    try:
        patterns = pick(hub.list_repo_files(repository), wanted)
        if cached and patterns == files:
            return cached
        if not patterns:
            read_config(Path(hub.hf_hub_download(repository, "config.json")))  # Refuse early.
            patterns = ["*.json", "*.jinja", "model*.safetensors"]
        with _download_bars(f"Downloading {repository}") as bars:
            return Path(hub.snapshot_download(repository, allow_patterns=patterns, tqdm_class=bars))
    except ModelError:
        raise
    except Exception as error:  # The hub raises its HTTP client's errors as well as its own.
        if cached:
            return cached
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(
            f"cannot download {repository!r} from Hugging Face ({cause}); check the name and the "
            "network, set HF_TOKEN for a gated model, or give the path of a GGUF file"
        ) from None


@contextmanager
def _download_bars(label: str) -> Iterator[type]:
    """The hub makes several bars, and leaves them open. Only the first that counts bytes shows."""
    shown: list[Any] = []

    class Bar(require("tqdm.auto", "local").tqdm):  # type: ignore[misc]
        def __init__(self, *items: Any, **options: Any) -> None:
            is_shown = options.get("unit") == "B" and not shown
            own = bar_options(label, "bytes") if is_shown else {"disable": True}
            super().__init__(*items, total=options.get("total"), **own)
            shown.extend([self] * is_shown)

    try:
        yield Bar
    finally:
        for each in shown:
            each.close()


def _cached(repository: str, wanted: str | None) -> tuple[Path | None, list[str]]:
    """The newest finished download, if there is one, and the GGUF files to use in it."""
    hub = require("huggingface_hub", "local")
    try:
        repos = hub.scan_cache_dir(require("huggingface_hub.constants", "local").HF_HUB_CACHE).repos
    except hub.CacheNotFound:
        repos = ()
    revisions = (each for repo in repos if repo.repo_id == repository for each in repo.revisions)
    for revision in sorted(revisions, key=lambda each: each.last_modified, reverse=True):
        names = _names(revision.snapshot_path)
        with suppress(ModelError):  # It lacks the wanted file.
            files = pick(names, wanted)
            weights = files or [name for name in names if name.endswith(".safetensors")]
            if _is_whole(weights) and (files or _TO_CONVERT.issubset(names)):
                return revision.snapshot_path, files
    return None, []


def _is_whole(weights: list[str]) -> bool:
    shard = _SHARD.search(weights[0]) if weights else None
    return len(weights) == int(shard[1]) if shard else bool(weights)


def _names(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*")]


def _in_folder(folder: Path, wanted: str | None) -> Path:
    if chosen := pick(_names(folder), wanted):
        return folder / chosen[0]
    weights = sorted(folder.glob("*.safetensors"))
    if not weights:
        raise ModelError(f"{folder} holds no .gguf or .safetensors file")
    from filelock import FileLock

    from dagflow.models._local.convert import VERSION, convert

    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime) for file in weights]
    digest = hashlib.sha256(repr((VERSION, stamp)).encode()).hexdigest()[:16]
    target = require("huggingface_hub", "local").cached_assets_path("dagflow") / f"{digest}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            convert(folder, target.with_suffix(".part"))
            target.with_suffix(".part").replace(target)
    return Path(target)
