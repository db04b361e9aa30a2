"""The few things that `keras.ops` leaves to the backend. Import Keras from here.

TensorFlow is the product's backend. JAX runs the same models where TensorFlow is missing.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import accumulate
from queue import LifoQueue
from typing import Any
from unittest.mock import patch

from fedinspect.machine import FASTEST_KERNELS, cores

Tensor = Any
Signature = Sequence[tuple[tuple[int | None, ...], str]]


@contextmanager
def _native_logs_hidden() -> Iterator[None]:
    """TensorFlow writes to the process's stderr before it reads its own log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


# Each is read once, as the framework starts, and the caller's environment is then put back.
_AT_START = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Whole clients side by side use cores better than threads inside each small operation do,
    # and results then don't depend on the number of cores.
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD": "true",
    "TF_OVERRIDE_GLOBAL_THREADPOOL": "true",  # a thread for each device, not one for all
    **FASTEST_KERNELS,
}


def _cpu_devices() -> list[str]:
    """A device of one thread for each core, or none if the user has set TensorFlow up otherwise."""
    cpu, threads = tf.config.list_physical_devices("CPU")[0], tf.config.threading
    given = tf.config.get_logical_device_configuration(cpu)
    if HAS_GPU or given or threads.get_intra_op_parallelism_threads() > 1:
        return []
    try:
        one_core = os.environ.get("TF_NUM_INTEROP_THREADS") == "1"  # as our Ray's workers have
        devices = [tf.config.LogicalDeviceConfiguration()] * (1 if one_core else cores())
        tf.config.set_logical_device_configuration(cpu, devices)
    except RuntimeError:  # it has started already
        return []
    return [device.name for device in tf.config.list_logical_devices("CPU")]


with _native_logs_hidden(), patch.dict(os.environ, _AT_START | dict(os.environ)):
    import keras
    from keras import ops

    ON_JAX = keras.backend.backend() == "jax"
    if ON_JAX:
        import jax

        HAS_GPU = jax.default_backend() == "gpu"
    else:
        import tensorflow as tf

        HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
    _devices = [] if ON_JAX else _cpu_devices()
    ops.matmul(ops.ones((1, 1)), ops.ones((1, 1)))  # which starts it

# XLA compiles once for each shape: a gain on a GPU, a loss on a CPU.
STATIC_SHAPES = ON_JAX or HAS_GPU
# It runs a program on its device's threads, so clients side by side need several, or a device each.
XLA_SIDE_BY_SIDE = not STATIC_SHAPES and (
    bool(_devices) or tf.config.threading.get_intra_op_parallelism_threads() != 1
)

_tracing = threading.Lock()
_idle_devices: LifoQueue[str] = LifoQueue()
for _name in reversed(_devices):
    _idle_devices.put(_name)

__all__ = ["HAS_GPU", "STATIC_SHAPES", "Tensor", "keras", "ops"]


def compiled(function: Callable[..., Any], signature: Signature, xla: bool) -> Callable[..., Any]:
    """A pure function as a graph, which may then be called from several threads."""
    if ON_JAX:
        return jax.jit(function)
    specs = [tf.TensorSpec(shape, dtype) for shape, dtype in signature]
    traced = tf.function(function, specs, autograph=False, jit_compile=xla)
    concrete = cache(traced.get_concrete_function)

    def call(*arguments: Any) -> Any:
        with _tracing:
            graph = concrete()
        pairs = zip(arguments, specs, strict=True)
        tensors = [tf.convert_to_tensor(value, spec.dtype) for value, spec in pairs]
        with _own_device() if xla and _devices else nullcontext():
            return graph(*tensors)

    return call


@contextmanager
def _own_device() -> Iterator[None]:
    name = _idle_devices.get()
    try:
        with tf.device(name):
            yield
    finally:
        _idle_devices.put(name)


def apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a loop's body as a graph of its own, on TensorFlow without XLA.

    TensorFlow visits a loop's operations in an order that differs from run to run. Unless it meets
    a max pooling before its gradient, that gets a kernel which is ten times slower than oneDNN's.
    """
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of a function's first output, and its second output. `at` may be a list."""
    if ON_JAX:
        slope, extra = jax.grad(function, has_aux=True)(at)
        return slope, extra
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value, extra = function(at)
    slope = tape.gradient(value, at, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return keras.tree.map_structure(tf.convert_to_tensor, slope), extra


def split(flat: Tensor, sizes: list[int]) -> list[Tensor]:
    """Cut the last axis into pieces; the final piece takes whatever is left."""
    if len(sizes) == 1:
        return [flat]
    if ON_JAX:
        return list(ops.split(flat, list(accumulate(sizes[:-1])), axis=-1))
    return list(tf.split(flat, [*sizes[:-1], -1], axis=-1))


def kept(inputs: Tensor, rate: float, seed: Tensor, stream: Tensor) -> Tensor:
    """Which of the values dropout keeps, from one or two random bytes for each."""
    if ON_JAX:
        key = jax.random.fold_in(jax.random.key(seed), stream)
        return jax.random.bits(key, inputs.shape, "uint16") >= round(rate * 2**16)
    count = tf.size(inputs)
    words = tf.random.stateless_uniform([count // 4 + 1], [seed, stream], None, None, "int32")
    draws = tf.reshape(tf.bitcast(words, "int8"), [-1])
    # The spare byte rounds the threshold up or down, so that the rate is right to 16 bits.
    edge = (round(rate * 2**16) - 2**15 + 128 + tf.cast(draws[-1], "int32")) // 256
    return tf.reshape(draws[:count], tf.shape(inputs)) >= tf.cast(tf.minimum(edge, 127), "int8")


def is_dense(tensor: Tensor) -> bool:
    """Whether it is neither ragged nor sparse."""
    return ON_JAX or isinstance(tensor, tf.Tensor)


def stateless(kind: type[keras.Optimizer]) -> type[keras.Optimizer]:
    """An optimiser's class with a working `stateless_apply`.

    On TensorFlow, Keras overrides the steps with ones that assign to real variables.
    """
    backend, *rest = keras.Optimizer.__mro__[1:]
    plain = next((one for one in rest if "stateless_apply" in vars(one)), backend)
    steps = {
        name: method
        for name, method in vars(plain).items()
        if name in vars(backend) and name[:2] != "__"
    }
    # It comes after the class itself, whose own overrides may call `super()`.
    return type(kind.__name__, (kind, type("Stateless", (keras.Optimizer,), steps)), {})
