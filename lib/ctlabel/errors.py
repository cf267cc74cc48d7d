"""Errors whose text is meant for the user."""


class Refusal(Exception):
    """The request cannot be met. The message names the input, the cause and, where there is one, the fix."""


class NotFound(Refusal):
    """No study, model, revision or file has that name."""


class TooLarge(Refusal):
    """The input is past a stated limit."""


class Unavailable(Refusal):
    """Something that the request needs is not answering; it may work later."""


class Incomplete(Refusal):
    """Only part of one series is there so far. It may be whole later, and other studies are not affected."""


class NotWritten(Unavailable):
    """A file could not be written, most often because the disk is full. What was there before is unchanged."""


class Damaged(Refusal):
    """A stored file is missing, or does not match its checksum."""


class Busy(Refusal):
    """The same work is already running."""


class ToolFailed(Refusal):
    """Another tool's model ended with an error, took too long, or gave an answer that cannot be used."""
