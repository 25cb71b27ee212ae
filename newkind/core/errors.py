"""Errors whose message is for a person, and needs no traceback."""


class UserError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the fix."""


class TransientError(UserError):
    """A server or another rank failed. The failure may pass, so a scheduler should try again."""
