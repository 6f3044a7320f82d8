import threading


def world(**state):
    """State that stands for what a task cannot see, such as a server that is down.

    A task's identity takes in no more of an event than its type.
    """
    holder = threading.Event()
    vars(holder).update(state)
    return holder
