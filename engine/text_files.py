"""Reading the text files that users bring."""

import os
from pathlib import Path

from atrous.schema.errors import ModelError


def read_text(path: str | os.PathLike[str], most_bytes: int) -> str:
    """UTF-8, in which bytes that are not become U+FFFD."""
    try:
        if Path(path).stat().st_size > most_bytes:
            raise ModelError(f"it is larger than the limit of {most_bytes // 2**20} MiB")
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise ModelError(f"cannot read it: {error.strerror or error}") from error
    if text.count("\0", 0, 1000) > len(text[:1000]) // 10:
        raise ModelError("it is not UTF-8 text: if it is UTF-16, save it again as UTF-8")
    return text
