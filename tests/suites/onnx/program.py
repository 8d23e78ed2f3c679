"""A runtime behind the protocol, framed by hand: program.py [MISBEHAVIOUR]"""

import struct
import sys

import numpy as np
import onnxruntime

read, output = sys.stdin.buffer.read, sys.stdout.buffer


def reply(parts):
    output.write(b"PFP1" + struct.pack("<IId", 0, len(parts), 0))
    output.writelines(struct.pack("<Q", len(part)) + part for part in parts)
    output.flush()


def arrays(parts):
    for start in range(0, len(parts), 4):
        name, kind, shape, data = parts[start : start + 4]
        yield name.decode(), np.frombuffer(data, kind.decode()).reshape(np.frombuffer(shape, "<i8"))


while header := read(12):
    _, operation, count = struct.unpack("<4sII", header)
    parts = [read(*struct.unpack("<Q", read(8))) for _ in range(count)]
    if operation == 1:
        assert parts[0] == b"onnx"
        session = onnxruntime.InferenceSession(
            parts[1].decode(), providers=["CPUExecutionProvider"]
        )
        reply([b"cpu"])
        continue
    names = [value.name for value in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, dict(arrays(parts))), strict=True))
    if "wrong" in sys.argv:
        outputs["y"] = -outputs["y"]
    if "unnamed" not in sys.argv:
        outputs = dict(reversed(outputs.items()))
    answer = []
    for name, array in outputs.items():
        answer += [b"" if "unnamed" in sys.argv else name.encode(), array.dtype.name.encode()]
        answer += [np.array(array.shape, "<i8").tobytes(), array.tobytes()]
    reply(answer)
