"""What follows from each type of error. The names are Harbor's where Harbor has one."""

from collections.abc import Iterator
from contextlib import contextmanager

# The agent's own failures: the verifier still runs, and its reward counts.
AGENT_FAILURES = frozenset(
    {
        "AgentTimeoutError",
        "NonZeroAgentExitCodeError",
        "ContextWindowExceededError",
        "OutputTokenExceededError",
        "ContextLengthExceededError",
        "OutputLengthExceededError",
        "AgentSafetyRefusalError",
        "ContentPolicyViolationError",
    }
)

# The agent broke its sandbox or cheated: it scores 0, since an error would raise the mean.
FORFEITS = frozenset(
    {
        "MemoryLimitExceededError",
        "DiskLimitExceededError",
        "ProcessLimitExceededError",
        "SandboxExitedError",
        "SandboxBrokenError",
        "RewardTamperingError",
        "OutputLimitExceededError",
    }
)

# A reward counts in spite of these. RuntimeError is Harbor's name for a step's failed set-up, among others.
SCORED = AGENT_FAILURES | FORFEITS | {"RuntimeError"}

# The cluster's faults. They are retried from a budget of their own.
INFRASTRUCTURE = frozenset({"PodLostError", "PodEvictedError", "RunnerCrashedError", "GatewayUnreachableError"})

# The agent's key or model is wrong, so its other trials would fail alike.
MISCONFIGURED_AGENT = frozenset(
    {
        "AgentAuthenticationError",
        "AuthenticationError",
        "PermissionDeniedError",
        "ModelNotFoundError",
        "NotFoundError",
        "ApiProviderResourceNotFoundError",
        "UnknownAgentError",
    }
)

# Another try would end the same way, or would be a second chance.
NOT_RETRIED = (
    AGENT_FAILURES
    | FORFEITS
    | MISCONFIGURED_AGENT
    | {
        "VerifierTimeoutError",
        "RewardFileNotFoundError",
        "RewardFileEmptyError",
        "VerifierOutputParseError",
        "UnsupportedModelParametersError",
        "BadRequestError",
        "UnprocessableEntityError",
        "UnsupportedParamsError",
        "APIResponseValidationError",
        "BudgetExceededError",
        "CancelledError",
        "RegradeError",
        "InvalidTaskError",
        "UnsupportedTaskError",
        "NetworkPolicyError",
        "TrialTimeoutError",
        "RunnerError",
    }
)


class TrialError(Exception):
    """A named reason why a trial, or one step of it, went wrong."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


@contextmanager
def storing() -> Iterator[None]:
    """Names the store as the cause of an OSError."""
    try:
        yield
    except OSError as error:
        raise TrialError("StoreError", f"the store could not be read or written; it may be full: {error}") from None
