"""A scripted OpenAI-compatible server on loopback, for the real `openai` client.

    with ModelServer(["first reply", error(429, retry_after=1), "second"]) as server:
        model = OpenAIModel("m", base_url=server.url)

The script is a list of replies, or a function of the request's JSON body, which runs in the
request's own thread and so may block. A reply is text, a dict or list (sent as JSON text), a
`Reply`, a `Raw` response such as `error(...)`, or `DROP`. It is streamed if the request asks.

`key=` demands that bearer token. `plays=` adds one service's habits: see `HABITS`.
`server.requests` has every body, `server.billed` the input and output tokens that it reported,
and `server.peak` the most requests that were open at once. `prompt_of(body)` is the newest
message, and `wants_plan(body)` tells a planner's request.
"""

import json
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence = ()  # Of (name, arguments), with the arguments as a dict or raw text.
    finish: str | None = None
    usage: tuple[int, int] | None = None  # By default, a token for every four bytes.
    fields: dict = field(default_factory=dict)  # More fields of the message.
    call_fields: dict = field(default_factory=dict)  # More fields of each tool call.
    pieces: Sequence | None = None  # Streamed in place of `text`. A function among them is called.
    cached: tuple[int, int] = (0, 0)  # The input tokens that were read from and written to a cache.
    breaks: str | None = None  # After the text: "early" (a clean end), "drop" or "error".


@dataclass(frozen=True)
class Raw:
    status: int
    body: str | bytes
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"


DROP = object()  # Close the connection with no response.
TRICKLE = object()  # Send keep-alive blank lines until the client gives up.


def error(status, message="failed", *, retry_after=None, **fields):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Raw(status, json.dumps({"error": {"message": message, **fields}}), headers)


def prompt_of(body):
    return body["messages"][-1]["content"]


def wants_plan(body):
    return "You split a goal into steps" in body["messages"][0]["content"]


def tokens_in(body):
    turns = body.get("messages") or body["input"]
    return sum(len(str(turn.get("content") or "").encode()) for turn in turns) // 4 + 1


def _format(body):
    return body.get("response_format", {}).get("type")


def _asked_calls(body):
    return [m for m in body["messages"] if m.get("tool_calls")]


def open_objects(schema):
    if isinstance(schema, list):
        return any(map(open_objects, schema))
    if not isinstance(schema, dict):
        return False
    closed = schema.get("additionalProperties") is False and (
        sorted(schema.get("required", [])) == sorted(schema.get("properties", []))
    )
    return (schema.get("type") == "object" and not closed) or open_objects([*schema.values()])


def _openai(body, reply):
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    names += [m["name"] for m in body["messages"] if "name" in m]
    calls = [call for m in _asked_calls(body) for call in m["tool_calls"]]
    names += [call["function"]["name"] for call in calls]
    if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names):
        return error(400, "Invalid 'name': string does not match pattern.")
    answered = [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
    if sorted(call["id"] for call in calls) != sorted(answered):
        return error(400, "Each 'tool_call_id' must have exactly one tool message.")
    return bad_schema(body.get("response_format", {}).get("json_schema", {})) or reply()


def bad_schema(spec):
    if spec and spec["schema"].get("type") != "object":
        return error(400, "Invalid schema for response_format: the root must be an object.")
    if spec.get("strict") and open_objects(spec["schema"]):
        return error(400, "Invalid schema for response_format: objects must be closed.")
    if spec.get("strict") and re.search(r'"uniqueItems"|"items": {}', json.dumps(spec)):
        return error(400, "Invalid schema for response_format: an array is not permitted.")
    return None


def _reasoning(body, reply):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    if body.get("temperature", 1) != 1:
        return error(400, "Unsupported value: 'temperature' only takes the default.")
    return _openai(body, reply)


def _deepseek(body, reply):
    if _format(body) == "json_schema":
        return error(400, "This response_format type is unavailable now")
    if _format(body) == "json_object" and "json" not in json.dumps(body["messages"]).lower():
        return error(400, "Prompt must contain the word 'json'")
    said = [m for m in body["messages"] if m["role"] == "assistant"]
    if body.get("tools") and not all("reasoning_content" in m for m in said):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back.")
    return _changed(reply(), fields={"reasoning_content": "hmm"})


def _gemini(body, reply):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    firsts = [m["tool_calls"][0] for m in _asked_calls(body)]
    given = {c.get("extra_content", {}).get("google", {}).get("thought_signature") for c in firsts}
    if given - {"c2ln", "skip_thought_signature_validator"}:
        return error(400, "Function call is missing a thought_signature")
    return _changed(reply(), call_fields=signature, finish="stop")


def _ollama(body, reply):
    if body.get("tools"):
        return error(400, "registry.ollama.ai/library/small does not support tools")
    return _changed(reply(), usage=(min(tokens_in(body), 2048), 10))


def _llama_cpp(body, reply):
    if tokens_in(body) > 2000:
        message = "the request exceeds the available context size, try increasing it"
        return error(400, message, type="exceed_context_size_error", n_ctx=2000)
    return reply()


def _groq(body, reply):
    if any(m.keys() - {"role", "content", "tool_calls", "tool_call_id"} for m in body["messages"]):
        return error(400, "'messages.1': property 'reasoning_content' is unsupported")
    return reply()


def _no_formats(body, reply):
    return error(400, "response_format is not supported") if _format(body) else reply()


def _changed(reply, **changes):
    return replace(reply, **changes) if isinstance(reply, Reply) else reply


# Azure, Gemini and llama.cpp also change how a reply is written: see `Handler`.
HABITS: dict[str | None, Callable] = {
    None: lambda body, reply: reply(),
    "openai": _openai,
    "openai-reasoning": _reasoning,
    "azure": _openai,
    "deepseek": _deepseek,
    "gemini": _gemini,
    "groq": _groq,
    "ollama": _ollama,
    "llama.cpp": _llama_cpp,
    "no-formats": _no_formats,
}


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False

    def __init__(self, script, *, key=None, plays=None, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.key, self.plays = key, plays
        self.template = {"supports_tools": False}
        self.requests, self.paths = [], []
        self.billed = [0, 0]
        self.open = self.peak = 0
        self.lock = threading.Lock()
        self.closed = threading.Event()
        replies = None if callable(script) else iter(script)
        self._script = script if replies is None else lambda _: next(replies, _RAN_OUT)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def answer(self, body, habit=None):
        def scripted():
            reply = self._script(body)
            if isinstance(reply, dict | list):
                reply = json.dumps(reply, ensure_ascii=False)
            return Reply(reply) if isinstance(reply, str) else reply

        return (habit or HABITS[self.plays])(body, scripted)


_RAN_OUT = error(400, "the script has no more replies")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def version_string(self):
        return self.server.plays or "scripted"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # The client was cancelled or killed.
            super().handle()

    def do_GET(self):
        if self.path == "/props" and self.server.plays == "llama.cpp":
            return self._raw(Raw(200, json.dumps({"chat_template_caps": self.server.template})))
        self._raw(error(404, "not found"))

    def do_POST(self):
        server = self.server
        data = self.rfile.read(size := int(self.headers["Content-Length"]))
        if len(data) < size:
            raise ConnectionResetError
        body = json.loads(data)
        if (route := self.routes().get(self.path.partition("?")[0])) is None:
            return self._raw(error(404, "not found"))
        habit, write = route
        given = self.headers.get("Authorization", "").removeprefix("Bearer ")
        given = self.headers.get("x-api-key", given)
        if server.key and given != server.key:
            return self._raw(error(401, f"Incorrect API key provided: {given}"))
        with server.lock:
            server.requests.append(body)
            server.paths.append(self.path)
            self.number = len(server.requests)
            server.open += 1
            server.peak = max(server.peak, server.open)
        try:
            reply = server.answer(body, habit)
        finally:
            with server.lock:
                server.open -= 1
        if reply is DROP:
            self.close_connection = True
        elif reply is TRICKLE:
            self._begin("application/json")
            while not server.closed.wait(0.02):
                self._chunk("\n")
        elif isinstance(reply, Raw):
            self._raw(reply)
        else:
            write(body, reply)

    def routes(self):
        """For each path, a habit in place of the server's, and what writes a `Reply`."""
        return {"/v1/chat/completions": (None, self._chat)}

    def _chat(self, body, reply):
        (self._stream if body.get("stream") else self._whole)(body, reply)

    def _raw(self, raw):
        data = raw.body if isinstance(raw.body, bytes) else raw.body.encode()
        self.send_response(raw.status)
        headers = {"Content-Type": raw.content_type, "Content-Length": len(data), **raw.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _begin(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

    def _event(self, data):
        self._chunk(f"data: {json.dumps(data)}\n\n")

    def _delta(self, finish=None, **delta):
        self._event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _bill(self, body, reply):
        read, written = reply.usage or (tokens_in(body), len(reply.text.encode()) // 4 + 1)
        with self.server.lock:
            self.server.billed[0] += read
            self.server.billed[1] += written
        usage = {"prompt_tokens": read, "completion_tokens": written}
        cached = dict(zip(("cached_tokens", "cache_write_tokens"), reply.cached, strict=True))
        return {"usage": {**usage, "total_tokens": read + written, "prompt_tokens_details": cached}}

    def _calls(self, reply):
        for number, (name, arguments) in enumerate(reply.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": text}
            id = f"call_{self.number}_{number}"
            yield {"id": id, "type": "function", "function": function, **reply.call_fields}

    def _whole(self, body, reply):
        if reply.breaks == "error":
            return self._raw(error(200, "the provider failed", code=502))
        if reply.breaks:
            self._begin("application/json")
            self._chunk('{"choices": [{"message": {"content": "')
            self.close_connection = True
            return self._chunk("") if reply.breaks == "early" else None
        text = reply.text or "".join(p for p in reply.pieces or () if isinstance(p, str))
        message = {"role": "assistant", "content": text or None, **reply.fields}
        if reply.calls:
            message["tool_calls"] = list(self._calls(reply))
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = {"object": "chat.completion", "model": body["model"], "choices": [choice]}
        self._raw(Raw(200, json.dumps(whole | self._bill(body, reply))))

    def _stream(self, body, reply):
        self._begin("text/event-stream")
        if self.server.plays == "azure":
            self._event({"choices": [], "prompt_filter_results": []})
        self._delta(role="assistant", **reply.fields)
        for piece in reply.pieces or re.findall(r"\s*\S+|\s+", reply.text):
            piece() if callable(piece) else self._delta(content=piece)
        for index, call in enumerate(self._calls(reply)):
            if self.server.plays == "gemini":
                self._delta(tool_calls=[call])
                continue
            name, text = call["function"].values()
            head = {**call, "index": index, "function": {"name": name, "arguments": text[:3]}}
            self._delta(tool_calls=[head])
            self._delta(tool_calls=[{"index": index, "function": {"arguments": text[3:]}}])
        if reply.breaks == "drop":
            self.close_connection = True
            return
        if reply.breaks == "error":
            self._event({"error": {"code": 502, "message": "the provider failed"}})
        elif not reply.breaks:
            self._delta(reply.finish or ("tool_calls" if reply.calls else "stop"))
            if body.get("stream_options", {}).get("include_usage"):
                self._event({"choices": [], **self._bill(body, reply)})
            self._chunk("data: [DONE]\n\n")
        self._chunk("")
