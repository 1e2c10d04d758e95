"""One module for each family of commands. `cli.main.COMMANDS` lists them."""
