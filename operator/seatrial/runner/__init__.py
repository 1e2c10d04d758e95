"""The container that runs a trial from inside its pod. Its start-up time counts in every trial."""
