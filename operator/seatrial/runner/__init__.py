"""The container that conducts a trial from inside its pod. Its start-up time counts in every trial."""
