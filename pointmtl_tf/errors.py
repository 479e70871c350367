"""The error that commands show as one line, without a traceback."""


class UserError(ValueError):
    """Input, flags or set-up that the user can mend; the message names the cause."""
