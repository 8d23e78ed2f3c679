"""Writing Llama as an ONNX graph of ONNX Runtime's fused operators."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .checkpoint import EMBEDDING, FINAL_NORM, HEAD, LayerNames, LlamaCheckpoint
from .quantise import Packed, pack_nibbles

_CONTRIB = "com.microsoft"
_PAGE = 1 << 16  # ONNX Runtime maps a weight that starts on a page, in place of reading it
_LARGEST_INLINE = 4096
_INT8_ACTIVATIONS, _FLOAT32_ACTIVATIONS = 4, 1  # MatMulNBits' accuracy levels


class Graph:
    """Collects nodes. Large constants go straight to `weights`, a file beside the model's."""

    def __init__(self, weights: BinaryIO | None = None) -> None:
        self._weights = weights
        self._graph = onnx.GraphProto(name="llama")

    def input(self, name: str, dtype: str, shape: list[int | str]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str) -> None:
        self._graph.output.add(name=name)

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        if self._weights is None or array.nbytes <= _LARGEST_INLINE:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        offset = self._weights.seek(-self._weights.tell() % _PAGE, 1)
        self._weights.write(np.ascontiguousarray(array).view(np.uint8).data)
        tensor = self._graph.initializer.add(name=name, data_location=onnx.TensorProto.EXTERNAL)
        tensor.dims.extend(array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        place = {
            "location": Path(self._weights.name).name,
            "offset": offset,
            "length": array.nbytes,
        }
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def node(
        self, operator: str, *inputs: str, outputs: tuple[str | None, ...], **attributes: Any
    ) -> list[str]:
        """An output given as None gets a name made up for it."""
        domain, _, kind = operator.rpartition(".")
        name = f"{kind}_{len(self._graph.node)}"
        names = [f"{name}_{n}" if given is None else given for n, given in enumerate(outputs)]
        node = helper.make_node(kind, inputs, names, name, domain=domain, **attributes)
        self._graph.node.append(node)
        return names

    def op(self, operator: str, *inputs: str, named: str | None = None, **attributes: Any) -> str:
        return self.node(operator, *inputs, outputs=(named,), **attributes)[0]

    def cast(self, value: str, dtype: str, named: str | None = None) -> str:
        return self.op(
            "Cast", value, named=named, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )

    def packed_matmul(self, x: str, weights: Packed, dtype: str, named: str | None = None) -> str:
        zero_points = pack_nibbles(weights.zero_points)
        return self.op(
            f"{_CONTRIB}.MatMulNBits",
            x,
            self.constant(weights.nibbles),
            self.constant(weights.scales),
            self.constant(zero_points),
            named=named,
            K=weights.inputs,
            N=weights.outputs,
            bits=4,
            block_size=weights.group_size,
            accuracy_level=_INT8_ACTIVATIONS if dtype == "int4_int8" else _FLOAT32_ACTIVATIONS,
        )

    def serialised(self) -> bytes:
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=9)
        return bytes(model.SerializeToString())


def activations_of(dtype: str) -> str:
    return "float16" if dtype == "float16" else "float32"


def state_name(number: int) -> str:
    """The residual stream: 0 is the embedding, and each layer adds one."""
    return f"state_{number}"


class LlamaWriter:
    """The graph takes `ids` and each layer's past keys and values; it gives `logits` and theirs.

    With `fused`, attention is one operator that writes into a cache of fixed size. Without, it
    is made of standard operators, and gives a cache that is longer than the one it took.
    """

    def __init__(self, checkpoint: LlamaCheckpoint, dtype: str, fused: bool) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        self.dtype, self.activations, self.fused = dtype, activations_of(dtype), fused

    def write(self, folder: Path, expose_states: bool) -> Path:
        with (folder / "weights").open("wb") as weights:
            self.graph = Graph(weights)
            self.graph.output("logits")
            self._model()
        for number in range(self.config.layers + 1) if expose_states else ():
            self.graph.output(state_name(number))
        (folder / "model.onnx").write_bytes(self.graph.serialised())
        return folder / "model.onnx"

    def _model(self) -> None:
        graph, config = self.graph, self.config
        ids = graph.input("ids", "int64", [1, "tokens"])
        if self.fused:
            graph.input("last_position", "int32", [1])
            graph.input("length", "int32", [])
            for table in ("cos", "sin"):
                graph.input(table, self.activations, ["capacity", config.head_size // 2])
        else:
            graph.input("position", "int64", [1])
            graph.input("mask", self.activations, ["tokens", "length"])
            for table in ("cos", "sin"):
                graph.input(table, self.activations, ["tokens", config.head_size])

        rows = graph.op("Gather", graph.constant(self.checkpoint[EMBEDDING]), ids)
        stream = graph.cast(rows, "float32", named=state_name(0))
        layers = [LayerNames.of(layer) for layer in range(config.layers)]
        norms = [*(names.attention_norm for names in layers), FINAL_NORM]
        gains = self._gains(norms[0])
        epsilon = config.norm_epsilon
        x = graph.op("SimplifiedLayerNormalization", stream, gains, axis=-1, epsilon=epsilon)
        x = x if self.activations == "float32" else graph.cast(x, self.activations)
        attention = self._fused_attention if self.fused else self._plain_attention
        for layer, names in enumerate(layers):
            mixed = self._linear(attention(self._linear(x, *names.qkv), layer), names.output)
            x, stream = self._add_and_norm(stream, mixed, names.mlp_norm)
            gate = graph.op(f"{_CONTRIB}.QuickGelu", self._linear(x, names.gate), alpha=1.0)  # SiLU
            added = self._linear(graph.op("Mul", gate, self._linear(x, names.up)), names.down)
            x, stream = self._add_and_norm(stream, added, norms[layer + 1], state_name(layer + 1))
        self._linear(graph.op("Squeeze", x, graph.integers(0)), HEAD, named="logits")

    def _gains(self, name: str) -> str:
        return self.graph.constant(self.checkpoint[name].astype(np.float32))

    def _add_and_norm(
        self, stream: str, added: str, gains: str, named: str | None = None
    ) -> tuple[str, str]:
        """The stream stays in float32: it grows by layer, past float16's range in time."""
        narrow = self.activations != "float32"
        normed, _, _, total = self.graph.node(
            f"{_CONTRIB}.SkipSimplifiedLayerNormalization",
            stream,
            self.graph.cast(added, "float32") if narrow else added,
            self._gains(gains),
            outputs=(None, "", "", named),
            epsilon=self.config.norm_epsilon,
        )
        return self.graph.cast(normed, self.activations) if narrow else normed, total

    def _linear(self, x: str, *names: str, named: str | None = None) -> str:
        if self.dtype.startswith("int4"):
            return self.graph.packed_matmul(x, self.checkpoint.packed(*names), self.dtype, named)
        matrix = np.concatenate([self.checkpoint[name] for name in names]).astype(self.activations)
        if not self.fused:
            return self.graph.op("MatMul", x, self.graph.constant(matrix.T), named=named)
        constant = self.graph.constant(matrix)  # spares the transposing, which is slow to load
        return self.graph.op(f"{_CONTRIB}.FusedMatMul", x, constant, named=named, transB=1)

    def _cache(self, layer: int, shape: list[int | str]) -> tuple[list[str], list[str]]:
        """Declare a layer's past keys and values as inputs, and the present ones as outputs."""
        names = [f"{kind}_{layer}" for kind in ("keys", "values")]
        for name in names:
            self.graph.input(f"past_{name}", self.activations, shape)
            self.graph.output(f"present_{name}")
        return [f"past_{name}" for name in names], [f"present_{name}" for name in names]

    def _fused_attention(self, qkv: str, layer: int) -> str:
        config = self.config
        past, present = self._cache(layer, [1, config.kv_heads, "capacity", config.head_size])
        return self.graph.node(
            f"{_CONTRIB}.GroupQueryAttention",
            *(qkv, "", "", *past, "last_position", "length", "cos", "sin"),
            outputs=(None, *present),
            num_heads=config.heads,
            kv_num_heads=config.kv_heads,
            do_rotary=1,
        )[0]

    def _plain_attention(self, qkv: str, layer: int) -> str:
        graph, op, integers = self.graph, self.graph.op, self.graph.integers
        heads, kv_heads, size = self.config.heads, self.config.kv_heads, self.config.head_size
        past, present = self._cache(layer, [kv_heads, 1, "cached", size])

        def split(x: str, axis: int, *sizes: int) -> list[str]:
            return graph.node("Split", x, integers(*sizes), outputs=(None, None), axis=axis)

        by_head = op("Reshape", qkv, integers(-1, heads + 2 * kv_heads, 1, size))
        by_head = op("Transpose", by_head, perm=[1, 2, 0, 3])  # [heads, 1, tokens, size]
        both, new_values = split(by_head, 0, heads + kv_heads, kv_heads)
        swapped = op("Concat", *reversed(split(both, 3, size // 2, size // 2)), axis=3)
        rotated = op("Add", op("Mul", both, "cos"), op("Mul", swapped, "sin"))
        queries, new_keys = split(rotated, 0, heads, kv_heads)
        keys, values = (
            op(
                "Concat",
                op("Slice", old, integers(0), "position", integers(2)),
                new,
                named=n,
                axis=2,
            )
            for old, new, n in zip(past, (new_keys, new_values), present, strict=True)
        )
        grouped = op("Reshape", queries, integers(kv_heads, heads // kv_heads, -1, size))
        scaled = op("Mul", grouped, graph.constant(np.array(size**-0.5, self.activations)))
        scores = op("MatMul", scaled, op("Transpose", keys, perm=[0, 1, 3, 2]))
        mixed = op("MatMul", op("Softmax", op("Add", scores, "mask"), axis=-1), values)
        by_token = op("Transpose", mixed, perm=[2, 0, 1, 3])
        return op("Reshape", by_token, integers(1, -1, heads * size))
