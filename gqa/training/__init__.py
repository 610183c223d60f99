"""GQA as a task for the library's experiments."""
