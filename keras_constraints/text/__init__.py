"""The text classifier behind the command: its encoder, task and export."""
