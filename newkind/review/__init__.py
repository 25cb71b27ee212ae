"""The review app, and all that decides what it shows a person."""
