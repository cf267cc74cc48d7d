"""Errors whose text is meant for the user."""


class Refusal(Exception):
    """The request cannot be met. The message names the input, the cause and, where there is one, the fix."""


class NotFound(Refusal):
    """No study, model, revision or file has that name."""


class TooLarge(Refusal):
    """The input is past a stated limit."""


class Unavailable(Refusal):
    """Something that the request needs is not answering; it may work later."""


class Busy(Refusal):
    """The same work is already running."""
