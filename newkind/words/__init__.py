"""Words and images in one space: the text encoder, lists of names, and choosing among them."""
