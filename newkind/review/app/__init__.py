"""The review app: its routes, and the page that frontend/ is built into."""
