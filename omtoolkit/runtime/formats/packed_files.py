"""The ZIP archive behind a model, in which TensorFlow's metadata tools keep label files.

It is carried along as it is, and never unpacked.
"""

import io
import zipfile

_NO_ARCHIVE = (zipfile.BadZipFile, NotImplementedError, ValueError)


def archive_behind(content: bytes) -> bytes:
    """The bytes of the ZIP archive at the end of a model file, or no bytes if it has none."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            offsets = [item.header_offset for item in archive.infolist()]
    except _NO_ARCHIVE:
        return b""
    is_whole = offsets and all(0 < offset < len(content) for offset in offsets)
    return content[min(offsets) :] if is_whole else b""


def with_archive(content: bytes, archive: bytes) -> bytes:
    if not archive:
        return content
    file = io.BytesIO(content + archive)
    with zipfile.ZipFile(file, "a") as moved:
        # Setting the comment makes it write its directory again, with the files' new offsets.
        moved.comment = moved.comment
    return file.getvalue()
