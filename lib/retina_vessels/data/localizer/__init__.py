"""Training data of the localizer: source photographs, and the frames synthesised from them."""
