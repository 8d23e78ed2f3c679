"""A child written from the protocol's description alone: child_program.py [MISBEHAVIOUR]"""

import os
import struct
import subprocess
import sys
import time

MODE = sys.argv[1] if len(sys.argv) > 1 else ""
read, output = sys.stdin.buffer.read, sys.stdout.buffer


def reply(parts, status=0, seconds=0 if "no clock" in sys.argv else 1e-5):
    output.write(b"PFP1" + struct.pack("<IId", status, len(parts), seconds))
    for part in parts:
        output.write(struct.pack("<Q", len(part)) + part)
    output.flush()


def sample(shape, logits, temperature, top_k, top_p, min_p, seeds):
    import numpy as np

    from perfpar.engine.sampler_numpy import sample

    batch, vocab = struct.unpack("<2i", shape)
    ids = sample(
        np.frombuffer(logits, f"<f{len(logits) // (batch * vocab)}").reshape(batch, vocab),
        temperature=np.frombuffer(temperature, "<f4"),
        top_k=np.frombuffer(top_k, "<i4"),
        top_p=np.frombuffer(top_p, "<f4"),
        min_p=np.frombuffer(min_p, "<f4"),
        seeds=np.frombuffer(seeds, "<u8"),
    )
    return [ids.astype("<i4").tobytes()]


def misbehave():
    print("x" * 200_000, "last words", file=sys.stderr, flush=True)
    match MODE:
        case "crash":
            os.abort()
        case "crash with a helper":
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", *sys.argv[2:]])
            os.abort()
        case "noise, then a reply":
            output.write(b"debug\n")
            reply([b""])
        case "noise":
            print("ok", flush=True)
        case "flood":
            while True:
                output.write(b"y" * 4096)
        case "huge part":
            output.write(b"PFP1" + struct.pack("<IIdQ", 0, 1, 0, 1 << 60))
        case "many parts":
            output.write(b"PFP1" + struct.pack("<IId", 0, 1 << 31, 0))
        case "cut off":
            output.write(b"PFP1" + struct.pack("<IIdQ", 0, 1, 0, 8) + b"1234")
            sys.exit(0)
        case "milliseconds":
            reply([b""], seconds=5000)
        case "fail":
            reply([b"out of memory"], status=1)
        case "hang":
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", *sys.argv[2:]])
    output.flush()
    time.sleep(600)


while header := read(12):
    _, operation, count = struct.unpack("<4sII", header)
    parts = [read(struct.unpack("<Q", read(8))[0]) for _ in range(count)]
    if operation == 1:
        reply([b"CPU\0" if "C string" in sys.argv else b"cpu"])
    elif MODE:
        misbehave()
    elif operation == 3:
        reply(sample(*parts))
    elif operation == 4:  # a token for each byte
        time.sleep(0.002 * ("slow" in sys.argv))
        reply([struct.pack(f"<{len(text)}i", *text) for text in parts])
    elif operation == 5:
        reply([ids[::4] for ids in parts])
