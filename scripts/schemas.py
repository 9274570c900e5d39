"""Writes the JSON Schemas in manifests/: `python -m scripts.schemas`. A test holds them to the models."""

import json
from pathlib import Path

from drydock.project.build_info import BuildInfo
from drydock.project.evidence import SmokeResult
from drydock.project.lock_file import Lock
from drydock.project.release_record import ReleaseRecord

FOLDER = Path(__file__).parent.parent / "manifests"
MODELS = {"build-info": BuildInfo, "smoke-result": SmokeResult, "lock": Lock, "release-record": ReleaseRecord}


def schemas():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        FOLDER / f"{name}.schema.json": dialect | model.model_json_schema(mode="serialization")
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for path, schema in schemas().items():
        path.write_text(json.dumps(schema, indent=2) + "\n")
