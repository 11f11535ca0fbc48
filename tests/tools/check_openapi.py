"""Check exchanges with the Hetzner Cloud API against its OpenAPI document.

Standard input is the output of `khost sim show --json`, or a list of entries like
those of its log: method, target (without /v1), and optionally query, body, status and
reply. Each problem is printed on a line, and makes the exit status 1.

Fields and query parameters that the document does not name are problems too.
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

Json = dict[str, Any]


def objects_in(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from objects_in(child)


def apply_later_changes(document: Json) -> None:
    """Bring the document of 2026-07-08 up to the API's changelog of 2026-11-12."""
    paths = document["paths"]
    for path in ("/datacenters", "/datacenters/{id}"):
        del paths[path]
    action = paths["/servers/{id}/actions/poweron"]["post"]["responses"]["201"]
    deletion = paths["/load_balancers/{id}"]["delete"]["responses"]
    del deletion["204"]
    deletion["201"] = action
    deprecation = {
        "type": ["object", "null"],
        "properties": {
            "announced": {"type": "string"},
            "unavailable_after": {"type": "string"},
        },
        "required": ["announced", "unavailable_after"],
    }
    assignee = {
        "type": ["object", "null"],
        "properties": {"id": {"type": "integer"}, "type": {"type": "string"}},
    }
    for schema in list(objects_in(document)):
        fields, required = schema.get("properties", {}), schema.get("required", [])
        if "deprecated" in fields:
            del fields["deprecated"]
            schema["required"] = [name for name in required if name != "deprecated"]
            fields.setdefault("deprecation", deprecation)
        if "assignee_type" in fields and "ip" in fields:
            fields["assignee_type"]["enum"] = ["server", "unassigned"]
        if "linux_device" in fields:
            fields["assignee"] = assignee
        if fields.keys() == {"ip", "dns_ptr"} and required == ["ip"]:
            required.append("dns_ptr")


class Api:
    def __init__(self, document: Json) -> None:
        self.document = document
        self.paths = [
            (re.compile(re.sub(r"\{\w+\}", r"[0-9]+", template)), item)
            for template, item in document["paths"].items()
        ]

    def operation(self, method: str, target: str) -> Json | None:
        items = (item for pattern, item in self.paths if pattern.fullmatch(target))
        operations: dict[str, Json] = next(items, {})
        return operations.get(method.lower())

    def alternatives(self, schema: Json) -> Iterator[Json]:
        """The schema, and all that it refers to or is combined from."""
        yield schema
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            yield from self.alternatives(self.document["components"]["schemas"][name])
        for part in schema.get("allOf", []) + schema.get("oneOf", []):
            yield from self.alternatives(part)

    def unknown_fields(self, schemas: list[Json], value: Any, at: str) -> Iterator[str]:
        parts = [part for schema in schemas for part in self.alternatives(schema)]
        if isinstance(value, list):
            items = [part["items"] for part in parts if "items" in part]
            for index, item in enumerate(value):
                yield from self.unknown_fields(items, item, f"{at}[{index}]")
        tables = [part["properties"] for part in parts if part.get("properties")]
        if isinstance(value, dict) and tables:
            for key, child in value.items():
                known = [table[key] for table in tables if key in table]
                if not known:
                    yield f"{at}.{key} is not in the document"
                yield from self.unknown_fields(known, child, f"{at}.{key}")

    def value_problems(self, schema: Json, value: Any, at: str) -> Iterator[str]:
        rooted = {**schema, "components": self.document["components"]}
        for error in Draft202012Validator(rooted).iter_errors(value):
            cause = best_match([error])
            yield f"{at}{cause.json_path[1:]}: {cause.message[:200]}"
        yield from self.unknown_fields([schema], value, at)

    def content_problems(self, described: Json, value: Any, at: str) -> Iterator[str]:
        if "content" in described:
            schema = described["content"]["application/json"]["schema"]
            yield from self.value_problems(schema, value, at)
        elif value:
            yield f"{at} must be empty"

    def request_problems(self, operation: Json, entry: Json) -> Iterator[str]:
        query = parse_qs(entry.get("query") or "", keep_blank_values=True)
        for parameter in operation.get("parameters", []):
            name, schema = parameter["name"], parameter["schema"]
            if parameter["in"] != "query":
                continue
            if parameter.get("required") and name not in query:
                yield f"query.{name} is missing"
            schema = schema.get("items", schema)
            for text in query.pop(name, []):
                value = text if schema["type"] == "string" else scalar(text)
                yield from self.value_problems(schema, value, f"query.{name}")
        yield from (f"query.{name} is not in the document" for name in query)
        body = entry.get("body") or {}
        yield from self.content_problems(operation.get("requestBody", {}), body, "body")

    def problems(self, entry: Json) -> Iterator[str]:
        operation = self.operation(entry["method"], entry["target"])
        if operation is None:
            yield "no such operation"
            return
        yield from self.request_problems(operation, entry)
        if "reply" in entry:
            status, responses = str(entry["status"]), operation["responses"]
            described = responses.get(status) or responses.get(f"{status[0]}xx")
            if described is None:
                yield f"status {status} is not in the document"
            else:
                yield from self.content_problems(described, entry["reply"], "reply")


def scalar(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--spec",
        type=Path,
        default=Path(os.environ.get("KHOST_SPECS", ""), "hetzner-cloud.openapi.json"),
        help="the document (default: hetzner-cloud.openapi.json in $KHOST_SPECS)",
    )
    document = json.loads(parser.parse_args().spec.read_text())
    apply_later_changes(document)
    api = Api(document)
    given = json.load(sys.stdin)
    log = given["log"] if isinstance(given, dict) else given
    entries = [entry for entry in log if entry.get("service", "hetzner") == "hetzner"]
    problems = [
        f"{entry['method']} {entry['target']}: {problem}"
        for entry in entries
        for problem in api.problems(entry)
    ]
    if not entries:
        problems.append("the input holds no Hetzner request")
    print("\n".join(problems) or f"{len(entries)} exchanges match the document")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
