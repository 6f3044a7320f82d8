"""A `ModelServer` that also speaks OpenAI's Responses and Anthropic's Messages.

    with ApiServer(["reply"]) as server:
        model = server.model("messages")

Every reply reasons, and like the real services each route refuses another's private fields, a
tool loop that has lost its reasoning, and a call with no result. `turns(body)` reads a request of
any of the three APIs in one form.
"""

import json
import re
from typing import NamedTuple

from dagflow.models import AnthropicModel, OpenAIModel
from tests.support.model_server import Handler, ModelServer, Raw, bad_schema, error, open_objects

APIS = ["chat", "responses", "messages"]
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}


class Turn(NamedTuple):
    role: str
    text: str
    files: list  # Each as a data URL, or as its own URL.


class ApiServer(ModelServer):
    def __init__(self, script, **options):
        super().__init__(script, handler=_Handler, **options)

    def model(self, api, name="m", **options):
        return model_at(self.url, api, name, **options)


def model_at(url, api, name="m", **options):
    if api == "messages":
        return AnthropicModel(name, base_url=url, **options)
    return OpenAIModel(name, base_url=url, api=api, **options)


def turns(body):
    found = []
    for turn in body.get("messages") or body["input"]:
        parts = turn.get("content") or turn.get("output") or []
        role = turn.get("role") or ("tool" if "output" in turn else "assistant")
        results = [p for p in _blocks(parts) if p["type"] == "tool_result"]
        found += [_turn("tool", result.get("content", [])) for result in results]
        if rest := [part for part in _blocks(parts) if part not in results]:
            found.append(_turn(role, rest))
    return found


def results(body):
    return [turn.text for turn in turns(body) if turn.role == "tool"]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _turn(role, parts):
    return Turn(role, "".join(p.get("text", "") for p in parts), [*filter(None, map(_file, parts))])


def _file(part):
    if source := part.get("source"):
        return source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    image = part.get("image_url")
    document = part.get("file", part).get("file_data") or part.get("file_url")
    return image["url"] if isinstance(image, dict) else image or document


def _reasoning(number):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "c2Vj"}


def _responses(body, reply):
    items = body["input"]
    if body.get("store") is not False or "previous_response_id" in body:
        return error(400, "This organization keeps no data, so store must be false.")
    if {"reasoning_content", "extra_content", "signature"} & {key for i in items for key in i}:
        return error(400, "Unknown parameter in input.")
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    if calls != [item["call_id"] for item in items if item["type"] == "function_call_output"]:
        return error(400, "No tool output found for function call.")
    for at, item in enumerate(items):
        number = item.get("id", "_").split("_")[1]
        if item["type"] == "reasoning" and "id" not in [*items, {}][at + 1]:
            return error(400, "An item lacks the item that must follow it.")
        if number and _reasoning(number) not in items:
            return error(400, "An item lacks the item that must come before it.")
    return bad_schema(_json_schema(body.get("text", {}))) or reply()


def bad_tool(schemas, *, is_anthropic):
    """Why OpenAI or Anthropic would refuse tools with these parameters."""
    for schema in schemas:
        if schema.keys() & {"anyOf", "oneOf", "allOf"} or "properties" not in schema:
            return "Invalid schema for function: it must be an object with properties"
        if any(
            p.get("type") == "array" and "items" not in p for p in schema["properties"].values()
        ):
            return "Invalid schema for function: array schema missing items"
        if is_anthropic and not all(map(str.isascii, schema["properties"])):
            return "tools.0.custom.input_schema.properties: Property keys should match pattern"
    return None


def _json_schema(options):
    spec = options.get("format", {})
    return spec if spec.get("type") == "json_schema" else {}


def _messages(body, reply):
    roles = [turn["role"] for turn in body["messages"]]
    blocks = [block for turn in body["messages"] for block in turn["content"]]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    schema = _json_schema(body.get("output_config", {})).get("schema", {})
    broken = {
        "max_tokens: Field required": not body.get("max_tokens"),
        "roles must alternate": roles != (["user", "assistant"] * len(roles))[: len(roles)],
        "text must not be blank": any(not b.get("text", "x").strip() for b in blocks),
        "an id does not match the pattern": not all(re.fullmatch(r"[\w-]+", id) for id in calls),
        "each tool_use needs a tool_result": calls
        != [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"],
        "tools must be defined": calls and not body.get("tools"),
        "at most 4 cache marks": json.dumps(body).count('"cache_control"') > 4,
        "an unknown type": any(block["type"] == "reasoning" for block in blocks),
        "a turn has lost its start": any(
            turn["content"][0] != THINKING and "toolu_" in json.dumps(turn)
            for turn in body["messages"]
            if turn["role"] == "assistant"
        )
        and "tool_choice" not in body,
        "output_config.format: not supported": open_objects(schema)
        or re.search(r'"(minimum|maxItems)":', json.dumps(schema)),
    }
    problem = next((problem for problem, found in broken.items() if found), None)
    return error(400, problem, type="invalid_request_error") if problem else reply()


class _Handler(Handler):
    def routes(self):
        others = {
            "/v1/responses": (_responses, self._respond),
            "/v1/messages": (_messages, self._message),
        }
        return super().routes() | others

    def _events(self, events, reply, failure):
        """The first of `events` always comes, and the last only if the reply does not break."""
        self._begin("text/event-stream")
        ending = {None: events[-2:], "error": [failure]}.get(reply.breaks, [])
        for event in [*events[:-2], *ending]:
            if callable(event):
                event()
            else:
                self._chunk(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n")
        self.close_connection = reply.breaks == "drop"
        if not self.close_connection:
            self._chunk("")

    def _respond(self, body, reply):
        usage, pieces = self._bill(body, reply)["usage"], _pieces(reply)
        items = [_reasoning(self.number)]
        if text := "".join(piece for piece in pieces if isinstance(piece, str)):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            if reply.finish == "content_filter":
                content = [{"type": "refusal", "refusal": text}]
            said = {"role": "assistant", "status": "completed", "content": content}
            phase = "commentary" if reply.calls else "final_answer"
            items.append({"type": "message", "id": f"msg_{self.number}", "phase": phase, **said})
        for n, call in enumerate(self._calls(reply)):
            ids = {"id": f"fc_{self.number}_{n}", "call_id": call["id"]}
            items.append({"type": "function_call", **ids, **call["function"]})
        cut = reply.finish == "length"
        response = {
            "object": "response",
            "model": f"{body['model']}-2026",
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "error": None,
            "output": items,
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": usage["prompt_tokens_details"],
                "output_tokens": usage["completion_tokens"],
            },
        }
        if not body.get("stream"):
            return self._raw(Raw(200, json.dumps(response)))
        failed = {"status": "failed", "error": {"code": "server_error", "message": "It failed."}}
        events = [
            {"type": "response.created", "response": {"status": "in_progress", "output": []}},
            {"type": "response.output_item.added", "item": items[0] | {"encrypted_content": "c"}},
            *(
                piece if callable(piece) else {"type": "response.output_text.delta", "delta": piece}
                for piece in pieces
            ),
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": f"response.{response['status']}", "response": response},
        ]
        self._events(events, reply, {"type": "response.failed", "response": failed})

    def _message(self, body, reply):
        usage, pieces = self._bill(body, reply)["usage"], _pieces(reply)
        written = {"output_tokens": usage["completion_tokens"]}
        read = {
            "input_tokens": usage["prompt_tokens"] - sum(reply.cached),
            "cache_read_input_tokens": reply.cached[0],
            "cache_creation_input_tokens": reply.cached[1],
        }
        # Each block: its whole form, the form that starts its stream, and its deltas.
        thought = [_delta("thinking", "Let me "), _delta("thinking", "see.")]
        thought.append(_delta("signature", THINKING["signature"]))
        blocks = [(THINKING, {"type": "thinking", "thinking": ""}, thought)]
        if text := "".join(piece for piece in pieces if isinstance(piece, str)):
            deltas = [piece if callable(piece) else _delta("text", piece) for piece in pieces]
            blocks.append(({"type": "text", "text": text}, {"type": "text", "text": ""}, deltas))
        for call in self._calls(reply):
            name, arguments = call["function"].values()
            use = {"type": "tool_use", "id": f"toolu_{call['id']}", "name": name, "input": {}}
            halves = arguments[:3], arguments[3:]
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            blocks.append(
                (use | ({} if reply.finish else {"input": json.loads(arguments)}), use, deltas)
            )
        stops = {"length": "max_tokens", "content_filter": "refusal", "OTHER": "other"}
        stop = {"stop_reason": stops.get(reply.finish, "tool_use" if reply.calls else "end_turn")}
        message = {"type": "message", "role": "assistant", "model": f"{body['model']}-2026"}
        if not body.get("stream"):
            whole = {"content": [block[0] for block in blocks], "usage": read | written}
            return self._raw(Raw(200, json.dumps(message | whole | stop)))
        opening = message | {"content": [], "usage": read | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, (_, start, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [
                d if callable(d) else {"type": "content_block_delta", "index": index, "delta": d}
                for d in deltas
            ]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": stop, "usage": written}]
        overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
        self._events([*events, {"type": "message_stop"}], reply, overloaded)


def _pieces(reply):
    return reply.pieces or re.findall(r"\s*\S+|\s+", reply.text)


def _delta(field, text):
    return {"type": f"{field}_delta", field: text}
