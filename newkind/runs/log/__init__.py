"""`review.sqlite`: every step that a person took in review."""
