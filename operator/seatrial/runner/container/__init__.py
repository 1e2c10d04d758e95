"""Task containers, as the runner drives them through the shim: commands, processes, services and /logs."""
