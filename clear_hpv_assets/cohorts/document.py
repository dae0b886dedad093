"""YAML in which every value stays the text that was typed.

YAML's own typing would turn `yes` into True, `007` into 7 and `1:30` into 90. Here the settings
decide what is a number.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from clear_hpv_assets.cohorts.text import read_text
from clear_hpv_assets.errors import UserError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 10_000

_NULLS = ("", "~", "null", "Null", "NULL")


def read_document(path: Path) -> Any:
    """Nested dicts and lists of text, with None for a value that was left empty."""
    text = read_text(path, MAX_BYTES)
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|(?<=:))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)
    try:
        return _Reader(path, text).read()
    except yaml.MarkedYAMLError as error:
        raise UserError(_syntax_message(path, text, error)) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(
            f"{path} holds a control character or a bad escape ({error}). Remove it, and put "
            "paths with backslashes in 'single quotes'."
        ) from error


class _Reader(yaml.BaseLoader):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(text)
        self.path = path
        self.depth = 0
        self.n_values = 0

    def read(self) -> Any:
        root = self.get_single_node()
        return None if root is None else self._value(root, depth=0)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self._check_limits(self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def _value(self, node: yaml.Node, depth: int) -> Any:
        # Aliases are expanded here, so a short file can still be endless.
        self.n_values += 1
        self._check_limits(depth)
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in _NULLS else node.value.strip()
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{self.path}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"{place}: a key must be one word. Put a value with {{ in quotes.")
            if key.value in mapping:
                raise UserError(f"{place}: `{key.value}` is given twice. Keep one.")
            mapping[key.value] = self._value(value, depth + 1)
        if isinstance(mapping.get("<<"), dict):
            return mapping.pop("<<") | mapping
        return mapping

    def _check_limits(self, depth: int) -> None:
        if depth > MAX_DEPTH or self.n_values > MAX_VALUES:
            raise UserError(
                f"{self.path} is past the limit of {MAX_DEPTH} levels and {MAX_VALUES:,} values, "
                "aliases included. Write the settings out plainly."
            )


def _syntax_message(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    # What was left open is noticed far below the line that needs mending.
    left_open = any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
    mark = (error.context_mark if left_open else None) or error.problem_mark
    lines = text.splitlines()
    index = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[index]
    if "\\t" in problem:
        remedy = "Use spaces, not tabs."
    elif "\\" in line and '"' in line:
        remedy = "Put a path with backslashes in 'single quotes'."
    elif "document" in problem:
        remedy = "Keep one cohort to a file, with its first key at the left margin."
    else:
        remedy = (
            "Write `key: value`, indent the keys of a group alike, and put 'quotes' around a "
            "value that holds ': ' or starts with a sign."
        )
    return f"{path}, line {index + 1} ({line.strip()[:80]}) is not valid YAML: {problem}. {remedy}"
