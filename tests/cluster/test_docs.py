"""Every manifest in the docs and examples is one that the API server takes."""

import re

import pytest
import yaml

from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their controllers are not installed here.
FOREIGN = ("argoproj.io", "fluxcd.io", "kustomize.config.k8s.io", "kind.x-k8s.io")


def manifests():
    texts = [(page, block) for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    texts += [(path, path.read_text()) for path in sorted((ROOT / "examples").rglob("*.yaml"))]
    for path, text in texts:
        for document in yaml.safe_load_all(text):
            if "kind" in document and not any(group in document["apiVersion"] for group in FOREIGN):
                yield pytest.param(document, id=str(path.relative_to(ROOT)))
            elif path in PAGES and document.keys() == {"spec"}:
                job = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "EvalJob", "metadata": {"name": "fragment"}}
                spec = {"tasks": [{"dataset": "hello-world"}]} | document["spec"]
                yield pytest.param(job | {"spec": spec}, id=str(path.relative_to(ROOT)))


@pytest.mark.parametrize("manifest", list(manifests()))
def test_the_api_server_takes_it(manifest, module_ns):
    manifest["metadata"].pop("namespace", None)
    assert "created" in module_ns.kubectl("create", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump(manifest))
