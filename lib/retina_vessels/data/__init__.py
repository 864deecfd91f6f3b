"""Data set layouts, splits and patch sampling."""
