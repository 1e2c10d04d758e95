"""Trees of files: reading them from disk, writing them, and sending them as tar streams. Standard library only."""
