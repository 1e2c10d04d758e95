"""Statistics, and the read model that the command line and the viewer share."""
