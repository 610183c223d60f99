"""`python -m gqa`: one module per subcommand."""
