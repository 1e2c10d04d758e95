from pathlib import Path

import pytest
import yaml

from tools import api_reference, crds

ROOT = Path(__file__).parents[3]
DEFINITIONS = crds.definitions()


@pytest.mark.parametrize("directory", crds.DIRECTORIES)
def test_the_files_match_the_models(directory):
    assert {path.name: path.read_text() for path in (ROOT / directory).iterdir()} == DEFINITIONS, "run make generate"


def undescribed(schema, path):
    for name, field in schema.get("properties", {}).items():
        if not field.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(field.get("items", field), f"{path}.{name}")


@pytest.mark.parametrize("name", DEFINITIONS)
def test_kubectl_explain_has_words_for_every_field(name):
    (version,) = yaml.load(DEFINITIONS[name], yaml.CSafeLoader)["spec"]["versions"]
    assert list(undescribed(version["schema"]["openAPIV3Schema"], name)) == []


def test_the_reference_page_matches_the_models():
    assert (ROOT / "docs/api.md").read_text() == api_reference.page(), "run make generate"
