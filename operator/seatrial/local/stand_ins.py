"""Images made from Debian's packages, served under well-known names on a node that can reach no registry."""

import hashlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seatrial.local import host, layout, tools
from seatrial.local.builders import Buildah

# Name: the Debian release that it is made of, and its Python.
STAND_INS = {
    "ubuntu:24.04": ("trixie", None),
    "debian:bookworm-slim": ("bookworm", None),
    "python:3.11-slim": ("bookworm", "3.11"),
    "python:3.12-slim": ("trixie", "3.12"),
    "python:3.13-slim": ("trixie", "3.13"),
    "python:3.13-slim-bookworm": ("bookworm", "3.13"),
}
_DEBIAN_PYTHON = {"bookworm": "3.11", "trixie": "3.13"}
_RECIPE_VERSION = "1"
VERSION = hashlib.sha256(repr((_RECIPE_VERSION, STAND_INS)).encode()).hexdigest()[:12]

_BASE = """\
FROM scratch
ADD rootfs.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
LABEL dev.seatrial.stand-in="Made from Debian {release} by seatrial. Not the image that is published under this name."
CMD ["bash"]
"""
# As in the real images, pip installs into /usr/local/lib/pythonX.Y/site-packages.
_PYTHON = """\
FROM {base}
{copy}
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates netbase tzdata {packages} \\
 && rm -rf /var/lib/apt/lists/* && {python} -m venv /usr/local && rm -f /usr/local/bin/[aA]ctivate*
ENV LANG=C.UTF-8
CMD ["python3"]
"""
_DPKG_OPTIONS = [
    "force-unsafe-io",
    *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
    "path-include=/usr/share/doc/*/copyright",
]
_APT_OPTIONS = ['DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; }', 'Acquire::Languages "none"']
_NO_SERVICES = 'printf "#!/bin/sh\\nexit 101\\n" >"$1/usr/sbin/policy-rc.d"; chmod +x "$1/usr/sbin/policy-rc.d"'


def reference(name: str) -> str:
    return f"docker.io/library/{name}"


def make(buildah: Buildah) -> None:
    """Put each stand-in in Buildah's storage, under the name that it stands in for."""
    held = set(buildah.run("images", "--format={{.Name}}:{{.Tag}}").split())
    wanted = {recipe: _own_name(*recipe) for recipe in STAND_INS.values()}
    missing = [recipe for recipe, name in wanted.items() if name not in held]
    if missing:
        with host.step("Making stand-in images from Debian's packages (once)"), ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda recipe: _make_base(buildah, recipe[0]), [r for r in missing if not r[1]]))
            list(pool.map(lambda recipe: _make_python(buildah, *recipe), [r for r in missing if r[1]]))
    for name, recipe in STAND_INS.items():
        if recipe in missing or reference(name) not in held:
            buildah.run("tag", wanted[recipe], reference(name))


def _own_name(release: str, python: str | None = None) -> str:
    return f"localhost/stand-in/{release}{f'-python{python}' if python else ''}:{VERSION}"


def _make_base(buildah: Buildah, release: str) -> None:
    options = [
        "--variant=minbase",
        "--mode=root",
        "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg",
        f"--customize-hook={_NO_SERVICES}",
        '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        *(f"--aptopt={option}" for option in _APT_OPTIONS),
    ]
    with tempfile.TemporaryDirectory() as context:
        host.run("unshare", "--mount", "mmdebstrap", *options, release, f"{context}/rootfs.tar")
        _build(buildah, Path(context), _BASE.format(release=release), _own_name(release))


def _make_python(buildah: Buildah, release: str, version: str) -> None:
    with tempfile.TemporaryDirectory(dir=layout.CACHE) as context:
        if _DEBIAN_PYTHON[release] == version:
            settings = {"copy": "", "packages": f"python{version}-venv", "python": f"/usr/bin/python{version}"}
        else:
            tools.install_conda_packages([f"python {version}.*"], Path(context, "python"), runs_at="/opt/python")
            for unused in ("conda-meta", "man", "share/doc", "share/man"):
                shutil.rmtree(Path(context, "python", unused), ignore_errors=True)
            settings = {"copy": "COPY python /opt/python", "packages": "", "python": f"/opt/python/bin/python{version}"}
        _build(buildah, Path(context), _PYTHON.format(base=_own_name(release), **settings), _own_name(release, version))


def _build(buildah: Buildah, context: Path, dockerfile: str, name: str) -> None:
    (context / "Dockerfile").write_text(dockerfile)
    buildah.build(context, name)
