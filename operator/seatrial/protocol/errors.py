"""What follows from each type of error. The names are Harbor's where Harbor has one."""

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
        "RewardTamperingError",
        "OutputLimitExceededError",
    }
)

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
    }
)


class TrialError(Exception):
    """A named reason why a trial, or one step of it, went wrong."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
