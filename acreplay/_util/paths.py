"""The types of path arguments in the public API, and the URI of a SQLite file."""

import os
from pathlib import Path
from urllib.parse import quote

type StrPath = str | os.PathLike[str]

type LogPath = Path | str
"""A local path, or as a string an `s3://` URL."""


def build_sqlite_uri(path: Path, query: str) -> str:
    """Return the SQLite URI of `path`. `Path.as_uri` imports `http.client`, which takes 20 ms."""
    return f"file:{quote(os.fsencode(path.absolute()), safe='')}?{query}"
