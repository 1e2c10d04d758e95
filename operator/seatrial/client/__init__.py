"""All that the command line does, apart from parsing and printing. Start at `client.Client`."""
