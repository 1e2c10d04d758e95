"""What each service runs at start, by the rules of Docker and Compose."""

from seatrial.protocol.plan import Environment, ImageConfig, Service

# Main's command, unless a compose file replaces it. An image's ENTRYPOINT gets it as arguments.
IDLE = ["sh", "-c", "sleep infinity"]


def service_argv(service: Service, image: ImageConfig) -> list[str]:
    """Empty if it would only idle: the shim already keeps the container alive."""
    # Replacing the entrypoint also drops the image's command.
    entrypoint, command = (
        (image["entrypoint"], image["command"]) if service["entrypoint"] is None else (service["entrypoint"], [])
    )
    argv = entrypoint + (command if service["command"] is None else service["command"])
    return [] if argv == IDLE else argv


def is_awaited(service: Service, environment: Environment) -> bool:
    """Whether another service waits for this one to finish."""
    conditions = (other["depends_on"].get(service["name"]) for other in environment["services"])
    return "service_completed_successfully" in conditions
