"""What training remembers between steps."""
