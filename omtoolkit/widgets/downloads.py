"""Firmware as a link that downloads it."""

import base64
import hashlib
import io
import re
import zipfile
from html import escape

_LONGEST_MODEL_NAME = 32


def download_link(words: list[str], contents: dict[str, str]) -> str:
    """The archive's name ends in a digest, so two builds share a name only if they are the same."""
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:6]
    plain = (re.sub(r"\.(tflite|circle)\b\W*|[^\w-]+", "_", word, flags=re.ASCII) for word in words)
    stem = "-".join([*(word[:_LONGEST_MODEL_NAME].strip("_") for word in plain), digest])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in contents.items():
            packed.writestr(f"{stem}/{name}", text)
    address = f"data:application/zip;base64,{base64.b64encode(archive.getvalue()).decode()}"
    name = escape(f"{stem}.zip")
    return f'<a class="om-download" download="{name}" href="{address}">Download {name}</a>'
