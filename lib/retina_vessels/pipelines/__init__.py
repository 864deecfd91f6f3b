"""The use cases that commands and routes call."""
