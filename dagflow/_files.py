"""Users' files: reading their text, and making new ones private."""

import io
from contextlib import suppress
from os import PathLike
from pathlib import Path

from dagflow._errors import DagflowError, GraphError

NOT_TEXT = "it is not text; save it as UTF-8"


def text_of(data: bytes) -> str:
    """Raises UnicodeError if the bytes are not text."""
    import chardet

    # With the encodings of DOS and mainframes among its choices, it misreads twice as often.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)
    if "\0" in (text := io.TextIOWrapper(io.BytesIO(data), found["encoding"] or "utf-8").read()):
        raise UnicodeError
    return text


def read_text(
    path: str | PathLike[str], most_bytes: int, error: type[DagflowError] = GraphError
) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) <= most_bytes:
            return text_of(data)
        problem: str | None = f"it is over {most_bytes / 10**6:g} MB; split it"
    except OSError as cause:
        problem = cause.strerror
    except UnicodeError:
        problem = NOT_TEXT
    raise error(f"cannot read {path}: {problem}")


def create_private(path: Path) -> None:
    """An empty file that only its owner can read, unless there is one already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # To open an existing journal would drop SQLite's locks.
        path.touch(0o600, exist_ok=False)
        if path.parent.name == ".dagflow" and not (rules := path.with_name(".gitignore")).exists():
            rules.write_text("*\n")
