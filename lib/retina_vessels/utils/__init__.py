"""File, device and process utilities."""
