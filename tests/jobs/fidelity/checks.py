"""Collects what a state finds changed, so that its verdict names every difference and not only the first."""

import errno

differences = []


def expect(what, found, wanted):
    if found != wanted:
        differences.append(f"{what}: {found!r}, not {wanted!r}")


def expect_at_least(what, found, least):
    if found < least:
        differences.append(f"{what}: {found!r}, less than {least!r}")


def error_of(function, *arguments):
    """The name of the error that the call fails with, or None if it works."""
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None
