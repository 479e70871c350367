import itertools

import pytest
import tensorflow as tf

from pointmtl_tf import ops
from tests.ops.running import DEVICES, Runner

MODES = ("eager", "graph", "xla")


@pytest.fixture(scope="module", autouse=True)
def kernels_in_full_precision():
    assert ops.library.status().loaded, "These tests need the compiled kernels."
    assert ops.library.status().cuda or DEVICES == ["CPU"], "The library lacks CUDA kernels."
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


@pytest.fixture(
    scope="session",
    params=list(itertools.starmap(Runner, itertools.product(DEVICES, MODES, ("kernel", "twin")))),
    ids=str,
)
def run(request):
    """Every device and mode, for the kernel and for its twin."""
    return request.param


@pytest.fixture(
    scope="session",
    params=[Runner(device, "eager", kind) for device in DEVICES for kind in ("kernel", "portable")],
    ids=str,
)
def run_kernel(request):
    """Every device and instruction set, eagerly, which is cheap enough for many shapes."""
    return request.param
