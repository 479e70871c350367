import shutil

import pytest

from pointmtl_tf.data import archives
from pointmtl_tf.errors import UserError


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_unpacked_verified_and_cleared_away(tmp_path, kind):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/scan.xyz").write_text("".join(f"{n} 0 0\n" for n in range(999)))
    path = tmp_path / shutil.make_archive(tmp_path / "download", kind, tmp_path / "raw")
    with archives.unpacked(path, tmp_path / "out/data") as folder:
        assert (folder / "scan.xyz").read_text() == (tmp_path / "raw/scan.xyz").read_text()
    for content in (path.read_bytes()[:-200], b"<html>Not found</html>"):
        path.write_bytes(content)
        with pytest.raises(UserError, match="not a whole archive"), archives.unpacked(path, folder):
            pass
    assert not list((tmp_path / "out").iterdir())
