"""Quality checks of photographs and labels."""
