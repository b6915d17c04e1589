"""Errors in the user's files or settings, and how several are collected into one."""

import difflib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


class InputError(ValueError):
    """One or more errors in files or settings. Each of `error_messages` names its cause and its fix.

    Example:
        >>> try:
        ...     wsseg.load("runs/missing")
        ... except wsseg.InputError as error:
        ...     print(*error.error_messages, sep="\\n")
    """

    def __init__(self, *error_messages: str) -> None:
        self.error_messages = error_messages
        if len(error_messages) == 1:
            super().__init__(error_messages[0])
        else:
            bullet_list = "".join(f"\n  - {message}" for message in error_messages)
            super().__init__(f"{len(error_messages)} problems:{bullet_list}")


def raise_input_errors(error_messages: Iterable[str]) -> None:
    """Raise one `InputError` with the distinct `error_messages`, if there are any."""
    distinct_messages = list(dict.fromkeys(error_messages))
    if distinct_messages:
        raise InputError(*distinct_messages)


def format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that offers the valid name closest to `unknown_name`, or all of them if none is close."""
    sorted_names = sorted(valid_names)
    close_matches = difflib.get_close_matches(unknown_name, sorted_names, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]!r}?"
    return f"Choose from: {', '.join(sorted_names)}."


def map_collecting_errors[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int = 2
) -> tuple[list[R], list[str]]:
    """Apply `function` to each item in threads. Return the results in order, and the messages of any `InputError`."""

    def call_function(item: T) -> R | InputError:
        try:
            return function(item)
        except InputError as error:
            return error

    results: list[R] = []
    error_messages: list[str] = []
    with ThreadPoolExecutor(thread_count) as pool:
        for outcome in pool.map(call_function, items):
            if isinstance(outcome, InputError):
                error_messages += outcome.error_messages
            else:
                results.append(outcome)
    return results, error_messages


def find_input_error(error: BaseException | None) -> InputError | None:
    """Return the `InputError` in the `__cause__` chain of `error`. MONAI wraps a component's exceptions."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error
