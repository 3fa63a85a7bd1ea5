"""Errors that users see. Each message names the place, the cause and the way out."""


class StudyError(Exception):
    """Something went wrong for a known reason; shown without a traceback."""


class InputError(StudyError):
    """A file, name or option is wrong. Commands exit with status 2."""


class UnsupportedError(StudyError):
    """The model cannot run on the platform, for instance because it is too large."""


class UnavailableError(StudyError):
    """The device cannot be reached, or none was named."""
