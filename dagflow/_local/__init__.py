"""The driver that runs tasks in this process, on an event loop and in threads."""
