"""Work that goes on behind the page, and how its failure reaches the person."""

import threading
from collections.abc import Callable
from contextvars import copy_context

from thetakit.core.errors import InputError


def in_background(work: Callable[[], None], on_failure: Callable[[str], None]) -> threading.Thread:
    """The thread has the caller's budget of cores, and its warnings go where the caller's do."""

    def guarded() -> None:
        try:
            work()
        except (InputError, OSError) as error:
            on_failure(problem_of(error))
        except Exception as error:
            on_failure(f"{type(error).__name__}: {error}. The terminal has the details.")
            raise

    thread = threading.Thread(target=copy_context().run, args=[guarded], daemon=True)
    thread.start()
    return thread


def problem_of(error: InputError | OSError) -> str:
    if isinstance(error, InputError):
        return error.message
    return f"{error.filename}: {error.strerror}." if error.filename else str(error)
