"""The subcommands of `python -m nmn`."""
