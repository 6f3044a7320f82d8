"""Where a web framework might keep its current user, out of a task's sight."""

import contextvars
import threading

user = contextvars.ContextVar("user")
local = threading.local()


def from_context():
    return user.get()


def from_thread():
    return local.user
