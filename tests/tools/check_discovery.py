"""Validates a transcript of requests and replies against Google's discovery documents in $KHOST_SPECS."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

SERVICES = ["gkeonprem", "serviceusage"]
KINDS = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "array": list,
    "object": dict,
}
FORMATS = {"int64": r"-?\d+", "google-datetime": r"\d{4}-\d\d-\d\dT[\d:.]+Z"}
# Types that any Google API may send, and that the documents therefore leave out.
COMMON_TYPES = {"Empty", "ErrorInfo"}


def methods(resource: Any) -> Iterator[Any]:
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from methods(inner)


class Document:
    def __init__(self, service: str) -> None:
        self.root = json.loads(
            (Path(os.environ["KHOST_SPECS"]) / f"{service}.v1.json").read_text()
        )

    def resolve(self, schema: Any) -> Any:
        return self.root["schemas"][schema["$ref"]] if "$ref" in schema else schema

    def value(self, value: Any, schema: Any, path: str, whole: bool) -> Iterator[str]:
        """`whole` is false for a patch, which leaves required fields out."""
        schema = self.resolve(schema)
        kind: Any = KINDS.get(schema["type"], object)
        if not isinstance(value, kind):
            yield f"{path}: {value!r} is not of type {schema['type']}"
        elif "enum" in schema and value not in schema["enum"]:
            yield f"{path}: {value!r} is not in the enum"
        elif schema.get("format") in FORMATS and not re.fullmatch(
            FORMATS[schema["format"]], value
        ):
            yield f"{path}: {value!r} is not in the format {schema['format']}"
        elif schema["type"] == "array":
            for item in value:
                yield from self.value(item, schema["items"], f"{path}[]", whole)
        elif schema["type"] == "object":
            yield from self.fields(value, schema, path, whole)

    def fields(self, value: Any, schema: Any, path: str, whole: bool) -> Iterator[str]:
        if "@type" in value:
            name = value["@type"].rsplit(".", 1)[-1]
            if name not in COMMON_TYPES:
                packed = {key: item for key, item in value.items() if key != "@type"}
                yield from self.value(packed, {"$ref": name}, path, whole=False)
            return
        known = schema.get("properties", {})
        for key, item in value.items():
            field = known.get(key, schema.get("additionalProperties"))
            if field is None:
                yield f"{path}.{key}: no such field"
            elif field.get("readOnly") and path.startswith("body") and key != "etag":
                yield f"{path}.{key}: output only"
            else:
                yield from self.value(item, field, f"{path}.{key}", whole)
        for key, field in known.items():
            if (
                whole
                and key not in value
                and field.get("description", "").startswith("Required.")
            ):
                yield f"{path}.{key}: required"

    def mask(self, mask: str, schema: Any) -> Iterator[str]:
        for path in mask.split(","):
            field = schema
            for key in re.sub(r"_(.)", lambda found: found[1].upper(), path).split("."):
                field = field and self.resolve(field).get("properties", {}).get(key)
            if not field:
                yield f"updateMask: no field {path}"

    def exchange(self, entry: Any) -> Iterator[str]:
        def fits(method: Any) -> bool:
            pattern = re.sub(r"\{\w+\}", "[^/:]+", method["flatPath"])
            return method["httpMethod"] == entry["method"] and bool(
                re.fullmatch(f"/{pattern}", entry["target"])
            )

        method = next(filter(fits, methods(self.root)), None)
        if method is None:
            yield "no such method"
            return
        parameters = self.root["parameters"] | method["parameters"]
        for name, given in parse_qsl(entry["query"] or ""):
            parameter = parameters.get(name, {})
            allowed = (
                ["true", "false"]
                if parameter.get("type") == "boolean"
                else parameter.get("enum", [given])
            )
            if parameter.get("location") != "query" or given not in allowed:
                yield f"no such query parameter or value: {name}={given}"
            elif name == "updateMask":
                yield from self.mask(given, method["request"])
        if "request" in method:
            yield from self.value(
                entry["body"],
                method["request"],
                "body",
                whole=entry["method"] != "PATCH",
            )
        elif entry["body"] is not None:
            yield "the method takes no body"
        if entry["status"] == 200:
            yield from self.value(
                entry["reply"], method["response"], "reply", whole=True
            )
        else:
            # An HTTP error adds the code's name to google.rpc.Status.
            error = {
                key: item
                for key, item in entry["reply"]["error"].items()
                if key != "status"
            }
            yield from self.value(error, {"$ref": "Status"}, "error", whole=True)


def main() -> int:
    documents = {f"{service}.googleapis.com": Document(service) for service in SERVICES}
    entries = [
        entry
        for entry in json.loads(Path(sys.argv[1]).read_text())
        if entry["host"] in documents
    ]
    problems = {
        f"{entry['method']} {entry['target']}: {problem}"
        for entry in entries
        for problem in documents[entry["host"]].exchange(entry)
    }
    print(
        *sorted(problems),
        f"{len(entries)} exchanges, {len(problems)} problems",
        sep="\n",
    )
    return 1 if problems or not entries else 0


if __name__ == "__main__":
    sys.exit(main())
