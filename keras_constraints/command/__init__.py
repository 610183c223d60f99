"""The `keras-constraints` command."""
