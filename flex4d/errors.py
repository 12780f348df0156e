"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the fix; the command line exits with 2."""
