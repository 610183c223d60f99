"""One reader for each file format. Each gives numbered rows, the header first."""
