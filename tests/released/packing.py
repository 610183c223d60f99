"""Packs the files that a release wrote."""

import io
import tarfile
import zipfile
from pathlib import Path


def write_archive(files, target, private):
    """Refuses a file that holds any of the `private` words, even inside a zip."""
    with tarfile.open(target, "w:xz", preset=9) as archive:
        for path in sorted(filter(Path.is_file, files.rglob("*"))):
            content = path.read_bytes()
            member = tarfile.TarInfo(path.relative_to(files).as_posix())
            member.size, texts = len(content), [content, member.name.encode()]
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as inner:
                    texts += map(inner.read, inner.namelist())
            for word in map(str, private):
                assert not any(word.encode() in t for t in texts), f"{path} has {word}"
            archive.addfile(member, io.BytesIO(content))
