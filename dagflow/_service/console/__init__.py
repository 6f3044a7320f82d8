"""The console: the page in which people start runs, read them and answer them.

`static` has the page, which asks `routes` for all that it shows. `lists`, `run_state` and `forms`
make the data of its screens.
"""
