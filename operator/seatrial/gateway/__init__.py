"""The gateway: carries trials' allowed connections by host name, and their runners' model calls."""
