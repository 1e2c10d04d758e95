"""The volume that holds tasks and results: its layout, and how to read it."""
