"""GQA's official metrics."""
