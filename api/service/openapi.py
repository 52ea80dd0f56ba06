"""The OpenAPI description. Each action's options come from its options class."""

import collections.abc
import dataclasses
import importlib.metadata
import types
import typing
from typing import Any

from ..jobs.service.options import ACTIONS, ServeOptions, served_specs
from ..jobs.service.queue import State

MAX_WAIT_S = 300

Schema = dict[str, Any]
_PLAIN_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_DOCUMENT = {"$ref": "#/components/schemas/Document"}
_FOLDER = {
    "type": "object",
    "required": ["files"],
    "properties": {"name": {"type": "string"}, "files": {"type": "array", "items": _DOCUMENT}},
}
_TARGET = {
    "description": "a built-in name such as all_reduce/ring; MSCCL XML, an MSCCL++ plan, an HCCL log or an export; "
    "or a Chakra trace, as its files or as a zip or tar archive",
    "anyOf": [{"type": "string"}, _DOCUMENT, _FOLDER],
}
_TARGETS: Schema = {
    "sweep": {"anyOf": [_TARGET, {"type": "array", "items": _TARGET, "minItems": 1}]},
    "synth": {"description": "a collective, such as all_gather", "type": "string"},
    "calibrate": {"description": "nccl-tests logs, hccl_test logs or CSV files", "type": "array", "items": _DOCUMENT},
    "diagnose": {"description": "flight-recorder dumps, each named for its rank", "type": "array", "items": _DOCUMENT},
}
#: Where the command line takes a file.
_CONTENT_OPTIONS = {
    "topology": {
        "description": "a preset such as h100:16, or a file's content or keys (flat:8); a sweep takes a list",
        "anyOf": [{"type": ["string", "object", "array", "null"]}, _DOCUMENT],
    },
    "algorithms": {
        "description": "for a Chakra trace, by collective: a built-in algorithm's name, or a file's content",
        "anyOf": [{"type": ["object", "array", "string", "null"]}],
    },
    "counts": {
        "description": "the sizes of an uneven collective: even, skewed, or the numbers themselves",
        "anyOf": [{"type": ["string", "array", "object", "null"]}, _DOCUMENT],
    },
}
_REFUSALS = {
    400: "The request is wrong, or names code or a path",
    401: "The token is missing or wrong",
    403: "The request comes from another site's page",
    404: "There is no such job, or no longer",
    408: "The request took too long to arrive",
    409: "The job has no such thing, or not yet",
    413: "A limit is passed",
    429: "The queue is full",
}


def _kinds(annotation: Any) -> list[str]:
    """The JSON types that can stand for a Python annotation."""
    origin = typing.get_origin(annotation) or annotation
    if origin in (types.UnionType, typing.Union):
        return [kind for each in typing.get_args(annotation) for kind in _kinds(each)]
    if origin is typing.Literal:
        return [_PLAIN_TYPES[type(each)] for each in typing.get_args(annotation)]
    if origin in _PLAIN_TYPES:
        return [_PLAIN_TYPES[origin]]
    if isinstance(origin, type) and issubclass(origin, collections.abc.Mapping):
        return ["object"]
    return ["array"] if isinstance(origin, type) and issubclass(origin, collections.abc.Iterable) else []


def _request(action: str) -> Schema:
    annotations = {field.name: field.type for field in dataclasses.fields(ACTIONS[action])}
    properties: Schema = {"action": {"const": action}, "target": _TARGETS.get(action, _TARGET)}
    for name, (default, spec) in served_specs(action).items():
        # Every option also takes its spelling on the command line, and null for "not given".
        kinds = list(dict.fromkeys([*_kinds(annotations[name]), "string", "null"]))
        properties[name] = _CONTENT_OPTIONS.get(name) or {"type": kinds, "description": spec.keyword_help(default)}
        if default is not None:
            properties[name] = properties[name] | {"default": default}
    return {"type": "object", "properties": properties, "required": ["action", "target"], "additionalProperties": False}


def _record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _schemas() -> Schema:
    text, whole, names = {"type": "string"}, {"type": "integer"}, {"type": "array", "items": {"type": "string"}}
    return {
        **{action.title(): _request(action) for action in ACTIONS},
        "Document": {
            "type": "object",
            "properties": {
                "name": text | {"description": "a label for messages; it is never opened"},
                "content": text,
                "base64": text | {"description": "in place of content: the file's bytes"},
            },
        },
        "Job": _record(
            id=text,
            action={"enum": list(ACTIONS)},
            state={"enum": list(typing.get_args(State))},
            progress={"anyOf": [_record(done=whole, total=whole), {"type": "null"}]},
            result={"type": ["object", "null"], "description": "once done, the object that --json prints"},
            text={"type": ["string", "null"], "description": "once done, the result as the command line prints it"},
            error={"type": ["string", "null"], "description": "why the job failed"},
        ),
        "Health": _record(
            status={"enum": ["starting", "ok"]},
            **dict.fromkeys(("workers", "ready", "queued", "running", "finished", "kept"), whole),
            limits={"type": "object"},
        ),
        "Targets": _record(targets=names, topologies=names),
        "Error": _record(error=text),
    }


def _call(
    name: str, summary: str, schema: Schema, *refusals: int, status: int = 200, media: str = "application/json"
) -> Schema:
    answers = {str(status): {"description": summary, "content": {media: {"schema": schema}}}}
    for refused in sorted((401, 403, *refusals)):
        content = {"application/json": {"schema": _named("Error")}}
        answers[str(refused)] = {"description": _REFUSALS[refused], "content": content}
    return {"operationId": name, "summary": summary, "responses": answers}


def _paths() -> Schema:
    text, anything = {"type": "string"}, {"type": "object"}
    of_job = {"parameters": [{"name": "id", "in": "path", "required": True, "schema": text}]}
    wait = {
        "name": "wait",
        "in": "query",
        "description": "seconds to wait for the job to finish before answering",
        "schema": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_S},
    }
    request = {"oneOf": [_named(action.title()) for action in ACTIONS]}
    submit = _call("submit", "Queue a job", _record(id=text), 400, 408, 413, 429, status=202)
    report = {"name": "report", "in": "query", "description": "keep the report with the job", "schema": text}
    submit["parameters"] = [report]
    events = _call("events", "The job after each change, until it finishes", text, 404, media="text/event-stream")
    made = (400, 404, 409, 413, 429)
    return {
        "/jobs": {
            "post": submit | {"requestBody": {"required": True, "content": {"application/json": {"schema": request}}}}
        },
        "/jobs/{id}": of_job
        | {
            "get": _call("job", "A job's state and result", _named("Job"), 400, 404) | {"parameters": [wait]},
            "delete": _call("cancel", "Cancel a job; a finished one stays as it is", _named("Job"), 404),
        },
        "/jobs/{id}/events": of_job | {"get": events},
        "/jobs/{id}/trace": of_job | {"get": _call("trace", "A run's Chrome trace", anything, *made)},
        "/jobs/{id}/report": of_job | {"get": _call("report", "A job's report page", text, *made, media="text/html")},
        "/targets": {"get": _call("targets", "The built-in targets and topologies", _named("Targets"))},
        "/health": {"get": _call("health", "The workers, the queue and the limits", _named("Health"))},
        "/openapi.json": {"get": _call("openapi", "This description", anything)},
        "/": {"get": _call("page", "The front page", text, media="text/html") | {"security": []}},
    }


def description(options: ServeOptions) -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rankloom", "version": importlib.metadata.version("rankloom")},
        "paths": _paths(),
        "components": {"schemas": _schemas(), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if options.token else [],
    }
