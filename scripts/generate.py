"""Writes every generated file: `python -m scripts.generate`. A unit test fails when one is out of date."""

import json
from pathlib import Path

from scripts import reference, schemas

ROOT = Path(__file__).parent.parent


def generated():
    """The text of each file, by its path in the repository."""
    return reference.pages() | {name: json.dumps(schema, indent=2) + "\n" for name, schema in schemas.schemas().items()}


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).write_text(text)
