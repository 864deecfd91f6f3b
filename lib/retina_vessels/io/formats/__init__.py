"""One codec module per file format."""
