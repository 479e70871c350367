"""The frame of every command: absl flags in, one line for each error out."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import flags

from pointmtl_tf import files
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import loading

MODULE = "pointmtl"


def group(title: str = "") -> dict[str, Any]:
    """Arguments with which to define a flag, so that `--help` lists it under that title."""
    return {"module_name": f"{MODULE} {title}".strip()}


SHOWN = group()


def define_overwrite() -> flags.FlagHolder:
    """Defines `--overwrite` for a command that takes no `Options`."""
    return flags.DEFINE_bool("overwrite", False, files.OVERWRITE_HELP, **SHOWN)


def peek(name: str) -> str | None:
    """A flag's value before the flags are parsed, for one that decides which others there are."""
    value, words = None, sys.argv[1:]
    for word, following in zip(words, [*words[1:], None], strict=False):
        key, equals, rest = word.lstrip("-").partition("=")
        if word.startswith("-") and key == name:
            value = rest if equals else following
    return value


def run(main: Callable[[], None], doc: str, argv: Sequence[str] | None = None) -> None:
    """Parses the flags of `argv` (the command line by default) and calls `main`."""

    def without_arguments(arguments: list[str]) -> None:
        if arguments:
            raise UserError(f"Unexpected argument {arguments[0]!r}; write flags as --name=value.")
        main()

    run_with_arguments(without_arguments, doc, argv)


def run_with_arguments(
    main: Callable[[list[str]], None], doc: str, argv: Sequence[str] | None = None
) -> None:
    """Like `run`, and hands `main` the arguments that are not flags."""
    argv = sys.argv if argv is None else argv
    if {"-h", "--help", "-help"} & set(argv[1:]):
        sections = [doc.strip(), *(_help(*own) for own in groups().items() if own[1])]
        # One write, which a pipe takes whole before a reader such as `head` can close it.
        sys.stdout.write("\n\n".join(sections) + "\n")
        return
    with reporting_errors():
        main(flags.FLAGS(list(argv))[1:])


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Readies the environment for TensorFlow, and ends the command on what the user can mend."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Whatever the user's keras.json names.
    loading.declare_command()
    try:
        yield
    except flags.Error as error:
        fail(f"{error} (--help lists the flags)", status=2)
    except (UserError, OSError) as error:
        fail(str(error), status=1)
    except MemoryError:
        fail("Out of memory. Close other programs, or work on smaller files.", status=1)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        sys.exit(130)


def groups() -> dict[str, list[flags.Flag]]:
    """Our flags by the title of their group, the command's own first."""
    modules = flags.FLAGS.flags_by_module_dict()
    ours = (name for name in modules if name.partition(" ")[0] == MODULE)
    ordered = sorted(ours, key=lambda name: name != MODULE)
    return {name.partition(" ")[2] or "Flags": list(modules[name]) for name in ordered}


def fail(message: str, status: int) -> NoReturn:
    """Ends the command with one line."""
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


def _help(title: str, members: list[flags.Flag]) -> str:
    lines = [f"{title}:"]
    for flag in members:
        default = "" if flag.default is None else f" (default: {flag.default})"
        lines.append(f"  --{'[no]' * bool(flag.boolean)}{flag.name}")
        lines.append(flags.text_wrap(flag.help + default, length=100, indent=" " * 6))
    return "\n".join(lines)
