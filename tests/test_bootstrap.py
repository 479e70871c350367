import os
import subprocess
import sys

import pytest

from pointmtl_tf import bootstrap, machine

# Stands in for `micromamba create -qy -p PREFIX ...`; its nvcc prints its arguments.
CLIENT = """PATH=/usr/bin:/bin
mkdir "$4" "$4/bin" && echo "$@" > "$4/request"
printf '#!/bin/sh\\necho "$@"' > "$4/bin/nvcc" && chmod +x "$4/bin/nvcc"
"""


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    return program(tmp_path / "an environment/bin/python", "")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["dev/nvidia1"], True),
        (["dev/nvidiactl"], False),
        (["dev/dxg", "usr/lib/wsl/lib/libcuda.so.1"], True),
        (["dev/dxg", "usr/lib/wsl/lib/libd3d12.so"], False),
        (["usr/lib/wsl/lib/libcuda.so.1"], False),
    ],
)
def test_a_card_is_found_on_linux_and_under_wsl2(tmp_path, monkeypatch, names, expected):
    for name in names:
        program(tmp_path / name, "")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    assert machine.has_nvidia_gpu() is expected


def test_cores_are_those_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 7, 63})
    assert machine.cores() == 3


def test_it_needs_nothing_installed():
    command = [sys.executable, "-S", "-m", "pointmtl_tf.bootstrap", "--stack=m40", "python"]
    assert subprocess.check_output(command, cwd=bootstrap.ROOT).endswith(b".venv-m40/bin/python\n")


def test_a_python_too_new_for_tensorflow_gives_way_to_the_pinned_one(python, tmp_path, monkeypatch):
    monkeypatch.setitem(bootstrap.PYTHONS, "default", "3.9")
    monkeypatch.setattr(bootstrap, "ROOT", tmp_path)
    own = bootstrap.interpreter("default")
    assert own == tmp_path / ".venv-3.9/bin/python"
    with pytest.raises(SystemExit, match=r"no python3\.9 is on PATH"):
        bootstrap.make_environment(own, "default")
    program(tmp_path / "path/python3.9", 'echo "$@" > request')
    bootstrap.make_environment(own, "default")
    assert (tmp_path / "request").read_text() == f"-m venv {own.parent.parent}\n"


def test_an_nvcc_on_path_is_used_only_if_it_compiles(python, tmp_path, capsys):
    nvcc = program(tmp_path / "path/nvcc", "exit 0")
    assert bootstrap.cuda_12(python) == str(nvcc)
    program(nvcc, 'echo compute_52; [ "$1" = --list-gpu-arch ]')
    assert bootstrap.cuda_12(python) is None
    assert "glibc before 2.41" in capsys.readouterr().err


def test_the_fetched_nvcc_names_its_own_host_compiler(python, tmp_path):
    prefix = python.parent.with_name("cuda")
    program(prefix / "bin/nvcc", "echo compute_52")  # Fetched earlier, without a host compiler.
    client = program(tmp_path / "path/micromamba", CLIENT)
    nvcc = bootstrap.cuda_12(python)
    assert nvcc == str(python.with_name("nvcc"))
    assert "sysroot_linux-64=2.17" in (prefix / "request").read_text()
    arguments = subprocess.check_output([nvcc, "a.cu"], text=True, env={})
    assert arguments == f"-ccbin {prefix}/bin/g++ a.cu\n"
    client.unlink()
    assert bootstrap.cuda_12(python) == nvcc
