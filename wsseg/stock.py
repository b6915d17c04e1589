"""Telling wsseg's own components from stock ones: those of MONAI, PyTorch or the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from wsseg.errors import InputError

MAX_REASON_LENGTH = 300  # characters of a part's own exception that an error message quotes


def is_stock_part(part: object) -> bool:
    """Return whether the class of `part` is defined outside wsseg."""
    return not type(part).__module__.startswith("wsseg.")


@contextmanager
def report_part_errors(id: str, advice: str) -> Iterator[None]:
    """Turn any exception of the part at the config id `id` into an `InputError` that ends with `advice`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a stock part may raise any type
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:MAX_REASON_LENGTH].rstrip(".")
        raise InputError(f"{id} does not fit ({type(cause).__name__}: {reason}). {advice}") from error
