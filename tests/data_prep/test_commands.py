import os
import subprocess
import sys

import pytest

from pointmtl_tf import paths
from pointmtl_tf.data import store
from pointmtl_tf.errors import UserError

BENCHMARKS = ["s3dis", "scannet", "shapenet_part", "modelnet40", "semantic3d"]
# As the installed command runs a script; it ends by listing the slow imports that were made.
BY_PATH = """
import runpy, sys
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
print({"tensorflow", "scipy", "trimesh", "h5py", "sklearn", "laspy"} & set(sys.modules))
"""


def run(name, *arguments, home):
    script = paths.bundled("data_prep") / f"{name}.py"
    environment = {**os.environ, "POINTMTL_HOME": str(home), "PYTHONPATH": str(paths.bundled(""))}
    command = [sys.executable, "-c", BY_PATH, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=home)


@pytest.mark.parametrize("name", [*BENCHMARKS, "folder"])
def test_help_lists_the_flags_and_the_source_without_slow_imports(name, tmp_path):
    text = run(name, "--help", home=tmp_path).stdout
    assert "--raw_dir" in text and text.endswith("set()\n")
    assert ("http" if name in BENCHMARKS else "--label_field") in text


@pytest.mark.parametrize("name", BENCHMARKS)
def test_another_datasets_folder_is_refused(name, script, put, raw, tmp_path):
    put("scans/scene0000_00/a.ply" if name == "s3dis" else "Area_1/office_1/office_1.txt", "1 2 3")
    for folder, message in [
        (raw, "raw does not hold"),
        (raw / "absent", "no folder"),
        (put("download.zip", "PK"), "unpack it"),
    ]:
        with pytest.raises(UserError, match=message):
            script(name).convert(folder, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_workers_give_the_same_data_and_pass_on_errors(script, put, raw, tmp_path):
    for room in range(1, 4):
        put(f"Area_1/office_{room}/Annotations/wall_1.txt", f"0 0 0 1 2 3\n{room} 1 1 4 5 6\n")
    result = run("s3dis", f"--raw_dir={raw}", "--workers=2", home=tmp_path)
    assert "Area_1: 3 clouds, 6 points" in result.stdout and "not comparable" in result.stdout
    expected = script("s3dis").convert(raw, tmp_path / "serial", workers=1).fingerprint

    broken = put("Area_1/office_2/Annotations/wall_1.txt", "0 0 0 1 2 3\n1 1")
    result = run("s3dis", f"--raw_dir={raw}", "--workers=2", home=tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(f"Error: {broken}, line 2")
    assert store.open_dataset(tmp_path / "data" / "s3dis").fingerprint == expected


def test_a_missing_flag_is_one_line(tmp_path):
    assert run("scannet", home=tmp_path).stderr.startswith("Error: --raw_dir must name a folder")
