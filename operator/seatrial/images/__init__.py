"""Reading images from registries. Standard library only."""
