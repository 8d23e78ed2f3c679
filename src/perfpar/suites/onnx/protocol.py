"""The onnx contract, as calls to a child process. A graph's inputs are a kernel's arguments."""

from functools import partial
from pathlib import Path

from perfpar.core.arrays import Array
from perfpar.core.protocol import Adapter, Connect, Served
from perfpar.errors import Cause, Skip
from perfpar.harness.served import call_kernel


class ServedGraph(Served):
    def __init__(self, connect: Connect, model: str) -> None:
        from onnx import TensorProto  # listing the cases must not need onnx

        from perfpar.suites.onnx import graphs

        path = Path(model).absolute()  # under asv, the program starts in another folder
        graph = graphs.read_model(path).graph
        for value in (*graph.input, *graph.output):
            is_tensor = value.type.WhichOneof("value") in (None, "tensor_type")
            if not is_tensor or value.type.tensor_type.elem_type == TensorProto.STRING:
                why = f"{value.name!r} is no tensor of numbers, so the protocol cannot carry it"
                raise Skip(why, Cause.MODEL_FILES)
        self._output_names = [value.name for value in graph.output]
        super().__init__(connect, str(path))

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """An output with no name is the graph's output in that place."""
        names = dict(enumerate(self._output_names))
        outputs = enumerate(call_kernel(self.connection, inputs))
        return {name or names.get(number, ""): array for number, (name, array) in outputs}


ADAPTER = Adapter(lambda connect: partial(ServedGraph, connect), reply_seconds=100.0)
