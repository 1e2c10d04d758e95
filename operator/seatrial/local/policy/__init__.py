"""The node's NetworkPolicy enforcer: standard objects in, nftables rules out."""
