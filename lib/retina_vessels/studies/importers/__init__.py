"""Import of files that appear in a study directory."""
