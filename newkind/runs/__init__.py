"""A run folder, and all that is done with one."""
