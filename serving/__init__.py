"""From a model folder to answers, in Python and over HTTP. Never imports torch."""
