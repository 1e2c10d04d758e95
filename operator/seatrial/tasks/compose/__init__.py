"""A compose file as the containers of one pod. Each key is honoured, has no bearing on a trial, or is refused."""
