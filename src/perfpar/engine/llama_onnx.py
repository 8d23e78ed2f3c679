"""Llama in ONNX Runtime. The graph is written from the checkpoint at each load."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .llama.checkpoint import Config, LlamaCheckpoint, cache_capacity
from .llama.graph import Graph, LlamaWriter, activations_of, state_name
from .llama.quantise import Packed
from .ort_session import DeviceArray, Session, memory_of, open_session, to_device

_DTYPES = {
    "cpu": ("float32", "float16", "int4", "int4_int8"),
    "cuda": ("float32", "float16", "int4"),
    "vulkan": ("float32", "int4"),
}


def _cache_names(config: Config) -> list[str]:
    return [f"{kind}_{layer}" for layer in range(config.layers) for kind in ("keys", "values")]


class _SharedCache:
    """Each buffer is bound as both past and present, so a step writes one row and copies none."""

    def __init__(self, config: Config, activations: str, device: str) -> None:
        self._config, self._activations, self._device = config, activations, device
        self._memory = memory_of(device)
        empty = np.zeros((1, config.kv_heads, 0, config.head_size), activations)
        self._buffers: dict[str, Any] = dict.fromkeys(_cache_names(config), empty)
        self._capacity = 0
        self._bound_to: Session | None = None

    def _placed(self, array: NDArray[Any]) -> DeviceArray:
        import onnxruntime as ort  # not before ort_session, which turns its telemetry off

        return DeviceArray(ort.OrtValue.ortvalue_from_numpy(array, *self._memory), array)

    def _bind(self, session: Session, capacity: int) -> None:
        room = ((0, 0), (0, 0), (0, capacity - self._capacity), (0, 0))
        self._buffers = {
            n: self._placed(np.pad(np.asarray(b), room)) for n, b in self._buffers.items()
        }
        tables = self._config.rotary_tables(capacity)
        self._tables = [self._placed(table.astype(self._activations)) for table in tables]
        self._capacity, self._bound_to = capacity, session
        self._binding = session.inner.io_binding()
        self._results = [n for n in session.output_names if not n.startswith("present_")]
        for name in self._results:  # outputs come back in the order in which they were first bound
            self._binding.bind_output(name, *self._memory)
        for name, table in zip(("cos", "sin"), self._tables, strict=True):
            self._binding.bind_ortvalue_input(name, table.value)
        for name, buffer in self._buffers.items():
            self._binding.bind_ortvalue_input(f"past_{name}", buffer.value)
            self._binding.bind_ortvalue_output(f"present_{name}", buffer.value)

    def run(self, session: Session, ids: NDArray[np.int64], position: int) -> dict[str, Any]:
        length = position + len(ids)
        if session is not self._bound_to or length > self._capacity:
            self._bind(session, max(self._capacity, cache_capacity(length)))
        binding = self._binding
        inputs = {
            "ids": ids[None],
            "last_position": np.array([length - 1], np.int32),
            "length": np.array(length, np.int32),
        }
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name in self._results:
            binding.bind_output(name, *self._memory)  # afresh, as the shape changes
        session.inner.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return {
            name: value.numpy() if self._device == "cpu" else DeviceArray(value)
            for name, value in zip(self._results, binding.get_outputs(), strict=False)
        }


class _GrowingCache:
    """For attention made of standard operators: each run's present is the next one's past."""

    def __init__(self, config: Config, activations: str, device: str) -> None:
        self._config, self._activations = config, activations
        unused = np.zeros((config.kv_heads, 1, 1, config.head_size), activations)
        self._past: dict[str, Any] = dict.fromkeys(_cache_names(config), to_device(unused, device))
        self._cos, self._sin = config.rotary_tables(cache_capacity(1))

    def run(self, session: Session, ids: NDArray[np.int64], position: int) -> dict[str, Any]:
        length = position + len(ids)
        if length > len(self._cos):
            self._cos, self._sin = self._config.rotary_tables(cache_capacity(length))
        cos, sin = self._cos[position:length], self._sin[position:length]
        by_position = {
            "cos": np.hstack([cos, cos]),
            "sin": np.hstack([-sin, sin]),
            "mask": np.where(np.tri(len(ids), length, position, dtype=bool), 0, -np.inf),
        }
        outputs = session.run(
            {"ids": ids[None], "position": np.array([position], np.int64)}
            | {name: values.astype(self._activations) for name, values in by_position.items()}
            | {f"past_{name}": values for name, values in self._past.items()}
        )
        self._past = {name: outputs.pop(f"present_{name}") for name in self._past}
        return outputs


class OnnxLlama:
    rewinds = True

    def __init__(self, writer: LlamaWriter, device: str) -> None:
        self._writer, self.ran_on = writer, device
        self._session = self._open(expose_states=False)
        cache = _SharedCache if writer.fused else _GrowingCache
        self._cache = cache(writer.config, writer.activations, device)
        self._cached = 0
        if writer.dtype.startswith("int4"):
            self.dequantised_weights = writer.checkpoint.dequantised

    def _open(self, expose_states: bool) -> Session:
        # Windows will not delete a file that is mapped; elsewhere the mapping outlives the name.
        with tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as folder:
            return open_session(self._writer.write(Path(folder), expose_states), self.ran_on)

    def _run(self, ids: Any, position: int) -> dict[str, Any]:
        tokens = self._writer.config.checked_ids(ids, position, self._cached)
        outputs = self._cache.run(self._session, tokens, position)
        self._cached = position + len(tokens)
        return outputs

    def forward(self, ids: Any, position: int) -> Any:
        """Logits [len(ids), vocab] of the tokens from `position` on."""
        return self._run(ids, position)["logits"]

    def forward_layers(self, ids: Any, position: int) -> tuple[Any, list[Any]]:
        """The logits, with the embedding and each layer's output. Slower from here on."""
        if state_name(0) not in self._session.output_names:
            self._session = self._open(expose_states=True)
        outputs = self._run(ids, position)
        states = range(self._writer.config.layers + 1)
        return outputs["logits"], [outputs[state_name(number)] for number in states]


def load(
    model: str, *, dtype: str = "float32", device: str = "cpu", fused_attention: bool = True
) -> OnnxLlama:
    if dtype not in _DTYPES.get(device.partition(":")[0], ()):
        raise NotImplementedError(f"the ONNX decoder does not run in {dtype} on {device}")
    checkpoint = LlamaCheckpoint(model)
    # GroupQueryAttention has no float32 kernel on CUDA, and takes only some head sizes.
    has_kernel = device == "cpu" or activations_of(dtype) == "float16"
    fused = fused_attention and has_kernel and checkpoint.config.head_size % 16 == 0
    return OnnxLlama(LlamaWriter(checkpoint, dtype, fused), device)


def int4_matmul(
    nibbles: NDArray[np.uint8],
    scales: NDArray[np.float32],
    zero_points: NDArray[np.uint8],
    inputs: int,
    *,
    dtype: str = "int4",
) -> Callable[[NDArray[Any]], Any]:
    """The CPU kernel on its own: takes a matrix, returns the function `x @ matrix.T`."""
    graph = Graph()
    x = graph.input("x", "float32", ["rows", inputs])
    graph.output(graph.packed_matmul(x, Packed(nibbles, scales, zero_points, inputs), dtype, "y"))
    session = open_session(graph.serialised())
    return lambda x: session.run({"x": x})["y"]
