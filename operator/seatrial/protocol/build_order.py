"""What a build pod is told, and what its two containers say to each other."""

from typing import TypedDict

from seatrial.protocol.plan import Build, RegistrySettings

BUILD_CONTAINER = "build"
# In the runner.
TASK = "/store/task"
# In the build container.
CONTEXT = "/context"
STORAGE = "/var/lib/containers"
FILTERED_CONTEXT = f"{STORAGE}/context"
# An abstract socket, which the pod's containers share. The runner accepts one connection, before any step has run.
SOCKET = "\0seatrial-build"


class BuildOrder(TypedDict):
    namespace: str
    key: str
    build: Build
    use_cache: bool
    registry: str
    registries: RegistrySettings
    push_secret: str
    pull_secrets: list[str]


class Recipe(TypedDict):
    """The runner sends this as one line of JSON, or `null` if there is nothing to build. It gets the log back."""

    files: dict[str, str]  # to write in the working directory
    filters_context: bool  # by the file `dockerignore`, into FILTERED_CONTEXT
    commands: list[list[str]]  # to run until one fails
    timeout_sec: float
