"""Softmax with temperature, bias, masks and entropy, as an ONNX graph run by ONNX Runtime."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx.parser

from .ort_session import DeviceArray, Session, open_session, to_device

_ELEMENTS = {"float32": "float", "float16": "float16"}


def _graph(
    dtype: str, buffers: int, vocab: int, padded: int, heat: bool, bias: bool, normalize: bool
) -> str:
    """The model as text. `buffers` is the number of separate rows, or 0 for one array."""
    name = _ELEMENTS[dtype]
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = ["int64[S] end_ids", "bool[S, W] finished", "int64[B] batch_slots"]
    outputs = [f"{name}[B, W, {padded}] out"]
    steps = []
    if buffers:
        inputs += [f"{name}[W, {padded}] row{i}" for i in range(buffers)]
        steps += [f"lifted{i} = Unsqueeze(row{i}, first)" for i in range(buffers)]
        steps += [f"logits = Concat<axis=0>({', '.join(f'lifted{i}' for i in range(buffers))})"]
    else:
        inputs += [f"{name}[B, W, {padded}] logits"]
    steps += ["words = Slice(logits, first, vocab, last)", "raw = Cast<to=1>(words)"]
    scores = "raw"
    if heat:
        inputs += ["float[S] temperature"]
        steps += [
            "by_row = Gather(temperature, batch_slots)",
            "divisor = Unsqueeze(by_row, inner)",
            f"scaled = Div({scores}, divisor)",
        ]
        scores = "scaled"
    if bias:
        inputs += [f"{name}[{vocab}] bias"]
        steps += ["wide_bias = Cast<to=1>(bias)", f"biased = Add({scores}, wide_bias)"]
        scores = "biased"
    steps += [
        "masked = Log(zero)",
        f"padded = Pad({scores}, pads, masked)",
        "columns = Range(start, width, step)",
        "row_ends = Gather(end_ids, batch_slots)",
        "ends = Unsqueeze(row_ends, inner)",
        "is_end = Equal(columns, ends)",
        "only_end = Where(is_end, largest, masked)",
        "row_done = Gather(finished, batch_slots)",
        "done = Unsqueeze(row_done, last)",
        "scores = Where(done, only_end, padded)",
    ]
    if normalize:
        outputs += ["float[S, W] entropy"]
        steps += [
            "probabilities = Softmax<axis=2>(scores)",
            "positive = Max(probabilities, tiny)",
            "logs = Log(positive)",
            "terms = Mul(probabilities, logs)",
            "sums = ReduceSum<keepdims=0>(terms, last)",
            "row_entropy = Neg(sums)",
            "blank = Cast<to=1>(finished)",
            "places = Unsqueeze(batch_slots, second)",
            "entropy = ScatterND(blank, places, row_entropy)",
        ]
    steps += [f"out = Cast<to={code}>({'probabilities' if normalize else 'scores'})"]
    return f"""<ir_version: 8, opset_import: ["": 17]>
        softmax ({", ".join(inputs)}) => ({", ".join(outputs)})
        <int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] last = {{2}},
         int64[2] inner = {{1, 2}}, int64[1] vocab = {{{vocab}}},
         int64[6] pads = {{0, 0, 0, 0, 0, {padded - vocab}}},
         int64 start = {{0}}, int64 width = {{{padded}}}, int64 step = {{1}},
         float zero = {{0}}, float tiny = {{1.2e-38}},
         float largest = {{{float(np.finfo(dtype).max)!r}}}>
        {{ {" ".join(steps)} }}"""


@cache
def _session(device: str, *form: Any) -> Session:
    return open_session(onnx.parser.parse_model(_graph(*form)).SerializeToString(), device)


def softmax(
    logits: Any,
    *,
    vocab_size: int,
    bias: Any,
    temperature: Any,
    end_ids: Any,
    finished: Any,
    beam_widths: Any,
    batch_slots: Any,
    normalize: bool,
) -> tuple[Any, Any]:
    """Take NumPy arrays, or what `to_device` made of them. The outputs stay on that device."""
    buffers = len(logits) if isinstance(logits, Sequence) else 0
    feed = {f"row{i}": logits[i] for i in range(buffers)} or {"logits": logits}
    first = next(iter(feed.values()))
    on_gpu = isinstance(first, DeviceArray)
    session = _session(
        first.device if on_gpu else "cpu",
        (first.host if on_gpu else first).dtype.name,
        buffers,
        vocab_size,
        first.shape[-1],
        temperature is not None,
        bias is not None,
        normalize,
    )
    vars(softmax)["ran_on"] = session.ran_on
    feed |= {"end_ids": end_ids, "finished": finished, "batch_slots": batch_slots}
    feed |= {"temperature": temperature, "bias": bias}
    outputs = session.run({name: feed[name] for name in session.input_names})
    return outputs["out"], outputs.get("entropy")


vars(softmax).update(accepts_row_buffers=True, to_device=to_device)
