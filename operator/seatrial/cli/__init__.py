"""The command line. Each command parses its flags, and imports what does the work only once it is chosen."""
