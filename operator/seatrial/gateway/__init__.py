"""The gateway: forwards trials' allowed connections by host name, and their runners' model calls."""
