"""What `make generate` runs in a checkout. None of it is installed."""
