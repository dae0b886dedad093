"""A slide or a feature file, as found on disk."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    slide_id: str
    path: Path
    """The file to open."""
    files: tuple[Path, ...]
    """Every file whose content shapes the result, `path` included, in a stable order."""
    problem: str | None = None
    """Why it cannot be used, where the folder listing alone shows that."""
