"""Raw data that is still in the archive in which it was downloaded."""

import contextlib
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from pointmtl_tf.errors import UserError

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz")


@contextlib.contextmanager
def unpacked(raw: Path, beside: Path) -> Iterator[Path]:
    """`raw` itself or, for an archive, its content in a temporary folder next to `beside`."""
    if not (raw.is_file() and raw.name.lower().endswith(_SUFFIXES)):
        yield raw
        return
    parent = beside.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacked-", dir=parent) as folder:
        try:
            _extract(raw, folder)
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise UserError(
                f"{raw} is not a whole archive ({str(error).splitlines()[0]}). A failed download "
                "may have saved a web page or stopped early; --help says where to get the data."
            ) from error
        yield Path(folder)


def _extract(raw: Path, folder: str) -> None:
    def check_room(size: int) -> None:
        if size > shutil.disk_usage(folder).free:
            raise UserError(f"{raw} unpacks to {size / 1e9:,.1f} GB, more than the disk has free.")

    if raw.suffix.lower() == ".zip":
        with zipfile.ZipFile(raw) as zipped:
            check_room(sum(member.file_size for member in zipped.infolist()))
            zipped.extractall(folder)
    else:
        with tarfile.open(raw) as tarred:
            check_room(sum(member.size for member in tarred))
            tarred.extractall(folder, filter="data")
