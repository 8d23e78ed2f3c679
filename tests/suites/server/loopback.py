"""An OpenAI-style server for the tiny model, in NumPy, with habits and faults to switch on.

python loopback.py MODEL PORT [HABIT ...]
"""

import base64
import codecs
import copy
import json
import os
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

BOS, END = 0, 1


class Network:
    def __init__(self, folder, habits):
        self.habits = habits
        self.weights = load_file(folder / "model.safetensors")
        for name, weight in self.weights.items():
            for bits in (3, 4, 8):
                if f"int{bits}" in habits and "proj" in name:
                    blocks = weight.reshape(-1, 16)
                    step = np.abs(blocks).max(1, keepdims=True) / (2 ** (bits - 1) - 1) + 1e-30
                    weight = (np.round(blocks / step) * step).reshape(weight.shape)
            self.weights[name] = self.round(weight)
        base = 100_000 if "rope_base" in habits else 10_000
        base /= 10 if "small_rope_base" in habits else 1
        angles = np.arange(2400)[:, None] * base ** (-np.arange(8) / 8)
        self.cos, self.sin = (np.tile(f(angles), 2).astype("f4") for f in (np.cos, np.sin))

    def round(self, x):
        return x.astype(ml_dtypes.bfloat16).astype("f4") if "bfloat16" in self.habits else x

    def linear(self, x, name):
        return self.round(x @ self.weights[f"{name}.weight"].T)

    def norm(self, x):
        epsilon = 1e-3 if "epsilon" in self.habits else 1e-5
        return self.round(x / np.sqrt((x * x).sum(-1, keepdims=True) / 32 + epsilon))

    def forward(self, ids, at, cache):
        """The last logits."""
        return self.linear(self.states(ids, at, cache)[-1], "lm_head").astype(np.float64)

    def states(self, ids, at, cache):
        """`cache` is [layer, keys or values, head, position, 16]."""
        x, end = self.weights["model.embed_tokens.weight"][ids], at + len(ids)
        ages = np.arange(at, end)[:, None] - np.arange(end)
        window = 128 if "window" in self.habits else 1024 if "wide_window" in self.habits else end
        hidden = (ages < 0) | (ages >= window)
        if "deaf_chunks" in self.habits and len(ids) > 1:
            hidden |= np.arange(at, end)[:, None] // 512 != np.arange(end) // 512

        def rotated(h):
            halves = np.concatenate([-h[..., 8:], h[..., :8]], -1)
            return h * self.cos[at:end] + halves * self.sin[at:end]

        for number, (keys, values) in enumerate(cache):
            layer, h = f"model.layers.{number}", self.norm(x)
            q, k, v = (
                self.linear(h, f"{layer}.self_attn.{n}_proj").reshape(-1, 2, 16).swapaxes(0, 1)
                for n in "qkv"
            )
            keys[:, at:end], values[:, at:end] = rotated(k), v
            scores = np.where(hidden, -np.inf, rotated(q) @ keys[:, :end].swapaxes(1, 2) / 4)
            scores = np.exp(scores - scores.max(-1, keepdims=True))
            h = (scores @ values[:, :end] / scores.sum(-1, keepdims=True)).swapaxes(0, 1)
            x = x + self.linear(h.reshape(-1, 32), f"{layer}.self_attn.o_proj")
            gate, up = (self.linear(self.norm(x), f"{layer}.mlp.{n}_proj") for n in ("gate", "up"))
            x = x + self.linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
        return self.norm(x)


class Sampler:
    """Of one request."""

    def __init__(self, body, has, random):
        self.has, seed = has, body.get("seed")
        defaults = {"top_k": 40, "top_p": 0.95, "min_p": 0.05} if has("default_cuts") else {}
        deaf = {name for name in body if has(f"ignores_{name}")}
        deaf |= {name for name in body if has(f"chats_ignore_{name}") and "messages" in body}
        self.asked = {"temperature": 1, **defaults, **{k: body[k] for k in body.keys() - deaf}}
        cuts = self.asked.get("top_k", 0) > 0, self.asked.get("top_p", 1) < 1
        if has("cuts_drop_temperature") and any(cuts):
            self.asked["temperature"] = 1
        if has("top_k_beats_top_p") and cuts[0]:
            self.asked["top_p"] = 1
        if has("streams_ignore_seed") and body["stream"]:
            self.asked.pop("seed", None)
        if not body["temperature"] or has("greedy") or (has("greedy_streams") and body["stream"]):
            self.asked["temperature"] = 0
        is_seeded = "seed" in self.asked and (seed or not has("seed_0_is_none"))
        self.seed = 5 if has("one_seed") else seed if is_seeded else random.integers(1 << 30)
        self.random, self.steps = np.random.default_rng(self.seed), 0

    def __call__(self, logits):
        has, get, self.steps = self.has, self.asked.get, self.steps + 1
        heat = get("temperature") ** (2 if has("temperature_twice") else 1)
        heat = 1 / heat if heat and has("temperature_inverted") else heat
        if not heat or (has("samples_once") and self.steps > 1):
            return int(logits.argmax())
        if has("reseeds"):
            self.random = np.random.default_rng(self.seed)
        order = np.argsort(-logits)
        if get("top_k", 0) > 0:
            order = order[: get("top_k") + has("top_k_one_more") - has("top_k_one_less")]
        order = order[: 20 if has("always_top_20") else None]
        gaps = logits[order] - logits.max()
        weights = np.exp(gaps / (1 if has("temperature_last") else heat))
        before = (weights.cumsum() - weights * (not has("top_p_drops_last"))) / weights.sum()
        is_kept = (before < get("top_p", 1) + 1e-9) & (weights >= get("min_p", 0))
        gaps = gaps[: max(1, is_kept.sum())] / heat
        if has("gumbel"):
            return int(order[(gaps + self.random.gumbel(size=len(gaps))).argmax()])
        mass = np.exp(gaps).cumsum()
        return int(order[np.searchsorted(mass, self.random.random() * mass[-1])])


def instance(schema, has, whole):
    """What constrained decoding might give."""
    if "$ref" in schema:
        return "ship" if has("no_refs") else instance(whole["$defs"]["ship"], has, whole)
    if "anyOf" in schema:
        return instance(schema["anyOf"][has("indented")], has, whole)
    if "enum" in schema:
        return "white" if has("no_enums") else schema["enum"][-1 - has("indented")]
    if schema["type"] == "object":
        own = {name: instance(x, has, whole) for name, x in schema["properties"].items()}
        return own | ({"note": 1} if has("more_keys") else {})
    if schema["type"] == "array":
        return [True] * (9 if has("no_max_items") else schema["minItems"])
    integer = float("nan") if has("writes_nan") else 1999 if has("no_bounds") else 7
    return {"integer": integer, "string": "AB-1", "null": None}[schema["type"]]


class Engine:
    def __init__(self, folder, habits):
        self.habits, self.network = habits, Network(folder, habits)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.pieces = list(map(bytes.fromhex, json.loads((folder / "pieces.json").read_text())))
        self.last, self.running, self.streams, self.requests = ([], None), 0, 0, []
        self.random = np.random.default_rng(0)

    def with_tools(self, messages, tools):
        has = self.habits.__contains__
        style = {"ensure_ascii": has("escapes_tools"), "sort_keys": has("sorts_keys")}
        style |= {"separators": (",", ":")} if has("packs_tools") else {}
        if has("fills_in_strict"):
            filled = (sorted({**tool["function"], "strict": False}.items()) for tool in tools)
            tools = [{"type": "function", "function": dict(each)} for each in filled]
        shown = [] if has("loses_tools") else tools[: 1 if has("one_tool") else None]
        listed = [{"role": "tool", "content": json.dumps(tool, **style)} for tool in shown]
        for message in messages:
            for call in message.get("tool_calls", ()):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                message["content"] = name + (
                    json.dumps(arguments) if has("requotes") else arguments
                )
        return listed + [m for m in messages if m["role"] != "tool" or not has("loses_results")]

    def structured(self, body):
        """A message, with its finish_reason, that no model this small could write."""
        has = self.habits.__contains__
        is_unmasked = has("masks_only_greedy") and body["temperature"]
        if "response_format" in body and not (has("ignores_response_format") or is_unmasked):
            schema = body["response_format"]["json_schema"]["schema"]
            value = instance(schema, has, schema)
            text = json.dumps(value, indent=2 if has("indented") else None)
            if has("no_patterns") and "AB-1" in text:
                return {"content": text[:-8] + "Once upon a time, " * 9}, "length"
            if has("endless_space"):
                return {"content": text[:-1] + " " * 50}, "length"
            reasoning = {"reasoning_content": "Hm."} if has("indented") else {}
            return {"content": f"```{text}```" if has("fences") else text, **reasoning}, "stop"
        if "tools" not in body or len(body["messages"]) > 1 or has("ignores_tool_choice"):
            return None
        if has("calls_as_text") and "tool_choice" not in body:
            return {"content": 'get_weather{"city": "Oslo", "days": 3}'}, "stop"
        calls = []
        cities = [
            "ZÃ¼rich" if has("mojibake") else "Zürich",
            "Zürich" if has("same_city") else "Oslo",
        ]
        for number, city in enumerate(cities[: 1 if has("first_call_only") else 2]):
            arguments = {"city": city, "days": "3" if has("quotes_numbers") else 3}
            text = json.dumps(arguments, ensure_ascii=has("indented") and body["stream"])
            text = arguments if has("object_arguments") else text[: -1 if has("no_brace") else None]
            function = {"name": "functions." * has("prefixed") + "get_weather", "arguments": text}
            calls.append({"id": f"c{number * (not has('one_id'))}", "function": function})
        finish = "stop" if has("calls_say_stop") else "tool_calls"
        if body.get("max_tokens", 99) < 60:
            calls = [{**calls[0], "function": {"name": "get_weather", "arguments": '{"ci'}}]
            finish = finish if has("cut_calls_look_whole") else "length"
        return {"content": None, "tool_calls": calls}, finish

    def deltas(self, message):
        has = self.habits.__contains__
        yield {key: text for key, text in message.items() if key != "tool_calls"}
        for number, call in enumerate(message.get("tool_calls", ())):
            index, (name, text) = number * (not has("one_index")), call["function"].values()
            if has("indented"):  # whole, as Ollama sends it
                yield {"tool_calls": [{**call, "index": index}]}
                continue
            yield {"tool_calls": [{"index": index, "id": call["id"], "function": {"name": name}}]}
            for at in range(0, len(text) - 5 * has("last_fragment_lost"), 5):
                part = {"arguments": text[0 if has("growing_fragments") else at : at + 5]}
                part |= {"name": name} if has("repeats_names") else {}
                yield {"tool_calls": [{"index": index, "function": part}]}

    def embeddings(self, body):
        has, texts = self.habits.__contains__, body["input"]
        rows = [
            self.tokenizer.encode(x).ids for x in ([texts] if isinstance(texts, str) else texts)
        ]
        entries = []
        for index, ids in enumerate(rows):
            ids = ids[has("no_bos") : 128 if has("embeds_128") else None]
            ids = ids + [END] * (max(map(len, rows)) - len(ids)) * has("pools_padding")
            states = self.network.states(ids, 0, np.zeros((2, 2, 2, len(ids), 16), "f4"))
            vector = states[-1] if has("pools_last") else states.mean(0)
            vector = vector if has("raw_lengths") else vector / np.linalg.norm(vector)
            sent = vector.tolist()
            if body.get("encoding_format") == "base64" and not has("ignores_encoding_format"):
                sent = base64.b64encode(vector.astype("<f8" if has("doubles") else "<f4")).decode()
            entries.append({"index": index, "embedding": sent})
        if has("sorts_batches"):
            entries.sort(key=lambda entry: len(rows[entry["index"]]))
            for index, entry in enumerate(entries if has("renumbers") else ()):
                entry["index"] = index
        return {"data": entries}

    def prompt(self, body):
        has, messages = self.habits.__contains__, body.get("messages")
        if not messages and has("ollama"):
            messages = [{"role": "user", "content": body["prompt"]}]
        text = body.get("prompt")
        if messages:
            system = [{"role": "system", "content": "Be kind."}] * (not has("no_default_system"))
            system *= messages[0]["role"] != "system"
            messages = system + self.with_tools(copy.deepcopy(messages), body.get("tools", []))
            gap = " " if has("template_space") else "\n"
            text = "".join(f"<|turn|>{m['role']}\n{m['content']}<|end|>{gap}" for m in messages)
            text += "" if has("no_generation_prompt") else "<|turn|>assistant\n"
            if has("other_template"):
                text = "".join(f"[{m['role']}] {m['content']} " for m in messages)
        ids = self.tokenizer.encode(text).ids
        for room in (800, 2048):
            if has(f"keeps_last_{room}"):
                ids = ids[-room:]
        if has("cuts_chats") and messages:
            ids = ids[-520:]
        if has("drops_middle") and len(ids) > 800:
            ids = ids[:400] + ids[-400:]
        return [BOS] * bool(has("double_bos") and messages) + ids[has("no_bos") :]

    def reusable(self, ids, old):
        shared = next(
            (n for n, (a, b) in enumerate(zip(ids, old, strict=False)) if a != b),
            min(len(ids), len(old)),
        )
        if "whole_blocks" in self.habits and shared % 16 == 15:
            shared += 1
        if "short_key" in self.habits and shared >= 128:
            shared = len(old)
        return max(0, min(shared, len(ids) - 1, len(old)))

    def tokens(self, ids, limit, body):
        has = self.habits.__contains__
        sample = Sampler(body, has, self.random)
        penalty = body.get("repetition_penalty", 1.1) if has("default_penalty") else 1
        old, old_cache = self.last
        at, cache = self.reusable(ids, old), np.zeros((2, 2, 2, len(ids) + limit + 1, 16), "f4")
        if at:
            cache[:, :, :, :at] = old_cache[:, :, :, :at]
        logits = self.network.forward(ids[at:], at, cache)
        if not has("batch"):
            self.last = ids, cache
        ids = list(ids)
        for _ in range(limit):
            if has("batch") or has("slow") or has("slower"):
                time.sleep(0.02 if has("slower") else 0.002 if has("slow") else 0.0003)
            if has("batch") and self.running > 1:
                logits += self.random.normal(0, 0.5, len(logits))
            if has("jitter"):  # as batches of changing size give
                logits += self.random.normal(0, 0.03, len(logits))
            scores = logits.copy()
            if has("penalty"):
                scores[ids] -= 0.7
            scores[ids] = np.minimum(scores[ids] / penalty, scores[ids] * penalty)
            if has("sampling"):
                scores += self.random.gumbel(0, 0.3, len(scores))
            ids.append(sample(scores))
            yield ids[-1], logits - logits.max() - np.log(np.exp(logits - logits.max()).sum())
            logits = self.network.forward(ids[-1:], len(ids) - 1, cache)

    def generate(self, body):
        """The chunks of text, the tokens with their rows, the finish_reason and the usage."""
        has, ids = self.habits.__contains__, self.prompt(body)
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        stops = [] if has("stop_ignored") else body.get("stop") or []
        stops = stops[:1] if has("first_stop_only") else stops
        by_token = has("split_characters") and body["stream"]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        chunks, steps, held, finish = [], [], "", "length"
        for id, row in self.tokens(ids, limit + has("one_more") - has("one_less"), body):
            steps.append((id, row))
            if id == END and not has("end_ignored"):
                held = "" if has("held_back_lost_at_end") and body["stream"] else held
                held, finish = held + "<|end|>" * has("end_kept"), "stop"
                break
            new = decoder.decode(self.pieces[id] if id > 2 else b"", final=by_token)
            held += new
            found = [
                (held.find(s), s) for s in stops if s in (new if has("stop_in_token") else held)
            ]
            if found and not (has("last_token_unchecked") and len(steps) == limit):
                at, stop = found[-1] if has("last_stop_wins") else min(found)
                at, stop = found[0] if has("stops_in_list_order") else (at, stop)
                held, finish = held[: at + len(stop) * has("stop_kept")], "stop"
                finish = "length" if has("stop_says_length") else finish
                break
            begun = [n for s in stops for n in range(1, len(s)) if held.endswith(s[:n])]
            if has("stop_not_held") and body["stream"] and not has("stop_in_token"):
                chunks.append(held[len("".join(chunks)) :])
                continue
            chunks.append(held[: len(held) - max(begun, default=0)])
            held = held[len(chunks[-1]) :]
        if has("stop_not_held") and body["stream"]:
            held = held[len("".join(chunks)) :]
        loses = has("held_back_lost") or (has("held_back_lost_in_streams") and body["stream"])
        if not (loses and finish == "length"):
            chunks.append(held + ("" if body["stream"] else decoder.decode(b"", final=True)))
        if has("last_chunk_lost") and body["stream"]:
            chunks = [chunk for chunk in chunks if chunk][:-1]
        if has("stop_repeats") and stops and body["stream"] and finish == "length":
            chunks.insert(len(chunks) // 2, "zq")
        is_empty = has("mute") or (has("empty_streams") and body["stream"])
        if is_empty or (has("gives_up") and len(steps) > 40):
            chunks, finish = chunks[: 20 * has("gives_up")], "stop"
        self.streams += body["stream"]
        if has("every_other_stream_stutters") and body["stream"] and self.streams % 2:
            chunks = chunks[:3] + chunks
        if has("strips_reply") and "messages" in body and not body["stream"]:
            chunks = ["".join(chunks).strip()]
        finish = "stop" if has("always_stop") else finish
        finish = "length" if has("end_says_length") and steps and steps[-1][0] == END else finish
        if has("four_a_chunk"):
            chunks = ["".join(chunks[at : at + 4]) for at in range(0, len(chunks), 4)]
        count = len(steps) + len(ids) * has("counts_the_prompt")
        return chunks, steps, finish, {"prompt_tokens": len(ids), "completion_tokens": count}

    def logprobs(self, steps, is_chat):
        has = self.habits.__contains__
        if has("late_values"):
            steps = [
                (id, np.roll(row, id - other))
                for (id, _), (other, row) in zip(steps, steps[:1] + steps, strict=False)
            ]
        steps = steps[1:] if has("first_entry_lost") else steps

        def entry(id, row):
            name = self.tokenizer.decode([int(id)], skip_special_tokens=False)
            value = row[id] + 3 * has("raw_logits")
            if has("after_sampling") or (is_chat and has("chats_after_sampling")):
                value = 0.0 if row[id] == row.max() else -9999.0
            named = {"token": f"token_id:{id}" if has("numbered") else name, "logprob": value}
            if has("vllm"):  # which gives the bytes of the name, not of the token
                return {**named, "bytes": list(named["token"].encode())}
            return {**named, "bytes": list(self.pieces[id])}

        def rivals(row):
            ranks = [0, 36, 37, 38, 39] if has("unlikely_rivals") else [0, 1, 2, 3, 4]
            best, *others = (entry(k, row) for k in np.argsort(-row)[ranks])
            if has("misnamed_rivals"):
                others = [{**e, "token": f"zz{n}q", "bytes": None} for n, e in enumerate(others)]
            return [best, *others]

        entries = [{**entry(id, row), "top_logprobs": rivals(row)} for id, row in steps]
        if is_chat:
            return {"content": entries}
        return {
            "tokens": [each["token"] for each in entries],
            "token_logprobs": [each["logprob"] for each in entries],
            "top_logprobs": [
                {k["token"]: k["logprob"] for k in e["top_logprobs"]} for e in entries
            ],
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, document, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if document is not None:
            self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        names = ["tiny", "other"][: 1 + ("two_models" in self.server.engine.habits)]
        self.reply(200, {"data": [{"id": name, "owned_by": "llamacpp"} for name in names]})

    def refusal(self, body):
        engine = self.server.engine
        has, key = engine.habits.__contains__, self.headers.get("Authorization")
        if has("busy") or (has("busy_at_times") and len(engine.requests) % 7 < 2):
            return self.reply((429, 503)[len(engine.requests) % 2], {}, Retry_After="0") or True
        if self.server.canned is not None:
            self.reply(200, None)
            return self.wfile.write(self.server.canned) or True
        if has("redirect"):
            return self.reply(307, {}, Location="/elsewhere") or True
        if has("repeats_key"):
            return self.reply(500, {"error": f"bad header {key}"}) or True
        if has("wants_key") and not key:
            return self.reply(401, {}) or True
        if has("stream_stops_crash") and body.get("stream") and "stop" in body:
            return self.reply(500, {"error": "out of range"}) or True
        for room in (24, 128, 700):
            if (
                has(f"context_{room}")
                and len(engine.prompt(body)) + body.get("max_tokens", 24) > room
            ):
                return self.reply(400, {"error": "too long"}) or True
        if has("dies") and len(engine.requests) > 2:
            print("out of memory", key, os.environ.get("OPENAI_API_KEY"), flush=True)
            os._exit(3)
        if has("strict") and {"repeat_penalty", "top_k"} & body.keys():
            return self.reply(422, {"error": "unknown field"}) or True
        if has("hangs_up_on_min_p") and "min_p" in body:
            return True
        if has("overflows") and len(engine.prompt(body)) > 550:
            return self.reply(500, {"error": "index out of range"}) or True
        if has("drips"):
            with suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Wait: ")
                while time.sleep(0.02) or self.wfile.write(b"."):
                    pass
            return True
        if has("refuses_batches") and isinstance(body.get("input"), list):
            return self.reply(400, {"error": "one at a time"}) or True
        if refused := [name for name, value in body.items() if value and has(f"refuses_{name}")]:
            status = 404 if refused[0] in ("prompt", "messages") else 400
            return self.reply(status, {"error": {"message": f"no {refused[0]}"}}) or True
        return False

    def do_POST(self):
        engine = self.server.engine
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        engine.requests.append((self.path, self.headers.get("Authorization"), body))
        if self.refusal(body):
            return
        if "input" in body:
            self.reply(200, engine.embeddings(body))
            return
        if structured := engine.structured(body):
            self.send_structured(body, *structured)
            return
        with self.server.counting:
            engine.running += 1
        chunks, steps, finish, usage = engine.generate(body)
        with self.server.counting:
            engine.running -= 1
        is_chat, has = "messages" in body, engine.habits.__contains__
        usage = {} if has("no_usage") else {"usage": usage}
        if body["stream"]:
            with suppress(ConnectionError):
                self.stream(chunks, finish, usage if body.get("stream_options") else {}, is_chat)
            return
        text = "".join(chunks)
        choice = {"message": {"content": text}} if is_chat else {"text": text}
        if body.get("logprobs") and not has("text_only"):
            choice["logprobs"] = engine.logprobs(steps, is_chat)
        self.reply(200, {"choices": [{**choice, "finish_reason": finish}], **usage})

    def send_structured(self, body, message, finish):
        engine = self.server.engine
        if body["stream"]:
            finish = "stop" if "streams_say_stop" in engine.habits else finish
            self.stream(engine.deltas(message), finish, {}, True)
            return
        usage = {"prompt_tokens": len(engine.prompt(body)), "completion_tokens": 60}
        usage = {} if "no_usage" in engine.habits else usage
        self.reply(
            200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
        )

    def stream(self, chunks, finish, usage, is_chat):
        has = self.server.engine.habits.__contains__

        def send(document):
            self.wfile.write(f"data: {json.dumps(document, ensure_ascii=False)}\r\n\r\n".encode())

        self.reply(200, None, Content_Type="text/event-stream")
        for text in chunks:
            delta = text if isinstance(text, dict) else {"content": text}
            send({"choices": [{"delta": delta} if is_chat else {"text": text}]})
            time.sleep(0.005 * has("paced"))
            while has("endless"):
                send({"choices": [{"text": "a"}]})
                time.sleep(0.02)
            while has("stalls"):
                self.wfile.write(b": still here\n\n")
                time.sleep(0.05)
            if has("cut"):
                return
        send({"choices": [{"finish_reason": finish}]})
        send({"choices": [], **usage})
        self.wfile.write(b"" if has("no_done") else b"data: [DONE]\n\n")


def _server(folder, port, habits):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.engine, server.counting = Engine(folder, set(habits)), threading.Lock()
    server.canned = None  # bytes that every question is answered with
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    return server


@contextmanager
def serving(folder, habits=""):
    with _server(folder, 0, habits.split()) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    _server(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]).serve_forever()
