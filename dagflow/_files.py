"""New files that hold users' words."""

from contextlib import suppress
from pathlib import Path


def create_private(path: Path) -> None:
    """An empty file that only its owner can read, unless there is one already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # To open an existing journal would drop SQLite's locks.
        path.touch(0o600, exist_ok=False)
        if path.parent.name == ".dagflow" and not (rules := path.with_name(".gitignore")).exists():
            rules.write_text("*\n")
