"""Writes the parts of the manual that follow from the code: `make docs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from clear_hpv_assets.cohorts.settings import NOT_KEYS, Cohort
from clear_hpv_assets.store.schemas import METRIC_DESCRIPTIONS, TABLES

MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"


def pages() -> dict[Path, str]:
    """Each page's text as it should be."""
    parts = {"cohort-file.md": _keys(Cohort, ""), "sql.md": _views()}
    paths = {Path(__file__).with_name(name): "\n".join(lines) for name, lines in parts.items()}
    return {
        path: f"{path.read_text().split(MARK)[0]}{MARK}{text}\n" for path, text in paths.items()
    }


def _keys(model: type[BaseModel], prefix: str) -> Iterator[str]:
    fields = {
        name: field for name, field in model.model_fields.items() if name not in NOT_KEYS or prefix
    }
    yield f"\n### {f'`{prefix[:-1]}`' if prefix else 'Top level'}\n"
    yield "| key | default | meaning |\n|---|---|---|"
    for name, field in fields.items():
        yield f"| `{name}` | {_default(field)} | {field.description} |"
    for name, field in fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _keys(kind, f"{name}.NAME." if field.default == {} else f"{name}.")


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, BaseModel) or value in (None, (), {}):
        return ""
    return f"`[{', '.join(value)}]`" if isinstance(value, tuple) else f"`{str(value).lower()}`"


def _views() -> Iterator[str]:
    first, *others = (f"{metric}_" for metric in METRIC_DESCRIPTIONS)
    for table in TABLES:
        yield f"\n### `{table.name}`\n\n{table.description}\n"
        yield "| column | type | meaning |\n|---|---|---|"
        for column in table.columns:
            if not column.name.startswith(tuple(others)):
                name = column.name.replace(first, "METRIC_")
                yield f"| `{name}` | {column.type} | {column.description} |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
