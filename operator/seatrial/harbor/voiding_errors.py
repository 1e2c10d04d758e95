"""The errors that void a reward under Harbor."""

# After any of these Harbor does not count a trial's reward. After any other error it does.
VOIDING_ERRORS = frozenset(
    """
    APIConnectionError APIError APIResponseValidationError AddTestsDirError AgentAuthenticationError
    AgentSetupTimeoutError ApiConnectionClosedError ApiConnectionError ApiError ApiInternalServerError
    ApiOverloadedError ApiProviderResourceNotFoundError ApiRateLimitError ApiResponseStalledError ApiUsageLimitError
    AuthenticationError BadRequestError BudgetExceededError CancelledError DownloadVerifierDirError DspyImportError
    EnvironmentStartTimeoutError GKEExecStreamClosedError GKEPodNotFoundError HealthcheckError InternalServerError
    MemoryLimitExceededError MissingExtraError ModelNotFoundError NetworkConnectionError NotFoundError
    PermissionDeniedError RateLimitError RegradeError RewardFileEmptyError RewardFileNotFoundError RuntimeRequestError
    SSHAccessError SandboxBuildFailedError SandboxLikelyOutOfMemoryError ServiceOperationsUnsupportedError
    ServiceUnavailableError Timeout UnknownApiError UnprocessableEntityError UnsupportedModelParametersError
    UnsupportedParamsError VercelScopeError VerifierOutputParseError VerifierTimeoutError
    """.split()  # noqa: SIM905
)
