"""A study's directory, records and index."""
