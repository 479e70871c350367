"""The set-up behind `make`: picks the interpreter, installs the project, and builds the ops.

It runs before anything is installed, so it uses the standard library alone.
"""

import argparse
import configparser
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from pointmtl_tf import machine

ROOT = Path(__file__).resolve().parent.parent
# The newest Python for which each stack's TensorFlow is built.
PYTHONS = {"default": (ROOT / ".python-version").read_text().strip(), "m40": "3.11"}
_CUDA_12 = (
    *(f"cuda-{name}=12.*" for name in ("nvcc-impl", "nvcc-tools", "cudart-dev", "cudart-static")),
    # CUDA 12's headers clash with GCC 15 and with glibc 2.41. These are older than any system's,
    # so the system's compiler can link the objects that they produce.
    "gxx=9.*",
    "sysroot_linux-64=2.17",
)


def interpreter(stack: str) -> Path:
    """The running Python, unless the stack or the system calls for an environment of our own."""
    managed = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
    if stack == "m40":
        return ROOT / ".venv-m40/bin/python"
    if _is_too_new(stack):
        return ROOT / f".venv-{PYTHONS[stack]}/bin/python"
    if managed and sys.prefix == sys.base_prefix:
        return ROOT / ".venv/bin/python"
    return Path(sys.executable)


def make_environment(python: Path, stack: str) -> None:
    """Creates the virtual environment of `python`, unless it is there and has pip."""
    if python.exists() and _succeeds(python, "-m", "pip", "--version"):
        return
    if python == Path(sys.executable):
        _run(python, "-m", "ensurepip")
        return
    name = f"python{PYTHONS[stack]}"
    base = shutil.which(name) if _is_too_new(stack) else sys.executable
    if base is None:
        sys.exit(
            f"Error: the {stack} stack's TensorFlow is not built for Python after "
            f"{PYTHONS[stack]}, and no {name} is on PATH."
        )
    _run(base, "-m", "venv", python.parent.parent)


def install(python: Path, extras: list[str]) -> None:
    """Installs the checkout in editable form, unless that and all requirements are in place."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [
        setup["options"]["install_requires"],
        *(setup["options.extras_require"][e] for e in extras),
    ]
    needed = [line for text in lists for line in text.splitlines() if line]
    own = str(ROOT / "pointmtl_tf/__init__.py")
    is_here = f"import sys, pointmtl_tf; sys.exit(pointmtl_tf.__file__ != {own!r})"
    pip = (python, "-m", "pip", "install", "--disable-pip-version-check")
    if _succeeds(python, "-I", "-c", is_here) and _succeeds(
        *pip, "--dry-run", "--no-index", *needed
    ):
        return
    print(f"Installing pointmtl_tf and its requirements for {python}.", flush=True)
    _run(*pip, "--quiet", "--editable", f".[{','.join(extras)}]" if extras else ".")


def cuda_12(python: Path) -> str | None:
    """An nvcc that compiles for the M40: the one on PATH, or one fetched from conda-forge.

    The fetched one is a script beside `python` that names its own host compiler, so that later
    builds in this environment need no settings.
    """
    prefix, script = python.parent.parent / "cuda", python.with_name("nvcc")
    probe = ("-arch=sm_52", "-c", "-x", "cu", os.devnull, "-o", os.devnull)
    for nvcc in (shutil.which(script), shutil.which("nvcc")):
        if nvcc and _succeeds(nvcc, *probe):
            return str(nvcc)
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if client is None:
        print(
            "WARNING: the M40 needs nvcc from CUDA 12, with GCC before 15 and glibc before 2.41. "
            "Put it on PATH, or install micromamba or conda, with which this command fetches all "
            "three. Building without sm_52.",
            file=sys.stderr,
        )
        return None
    shutil.rmtree(prefix, ignore_errors=True)
    _run(
        client, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *_CUDA_12
    )
    command = [str(prefix / "bin/nvcc"), "-ccbin", str(prefix / "bin/g++")]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    return str(script)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("python", "setup", "check-active"))
    parser.add_argument("--stack", choices=("default", "m40"), default="default")
    parser.add_argument("--extras", nargs="*", default=[])
    arguments = parser.parse_args()
    stack, python = arguments.stack, interpreter(arguments.stack)
    if arguments.action == "python":
        print(python)
    elif arguments.action == "setup":
        make_environment(python, stack)
        has_gpu = machine.has_nvidia_gpu()
        install(python, arguments.extras + ["m40"] * (stack == "m40") + ["cuda"] * has_gpu)
        if stack == "m40" and "NVCC" not in os.environ and (nvcc := cuda_12(python)):
            os.environ["NVCC"] = nvcc
            os.environ.setdefault("POINTMTL_CUDA_ARCHS", "52,75")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        _run(python, "-m", "pointmtl_tf.ops.build")
    elif python.parent != Path(sys.executable).parent:
        print(
            f"Installed in an environment of its own. Activate it:\n  . '{python.parent}/activate'"
        )
        # A failure keeps `make ops && python ...` from reaching the system's interpreter.
        sys.exit(stack == "default")


def _is_too_new(stack: str) -> bool:
    return sys.version_info[:2] > tuple(map(int, PYTHONS[stack].split(".")))


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(f"Error: `{' '.join(map(str, command))}` failed with status {status}.")


if __name__ == "__main__":
    main()
