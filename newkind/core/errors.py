"""The one exception that means "this is for the user to fix"."""


class UserError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the fix."""
