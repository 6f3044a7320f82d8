"""The console: the page in which people start runs, read them and answer them.

`static` has the page, which asks `routes` for all that it shows. `run_list`, `inbox`, `run_state`
and `forms` each make the data of one screen.
"""
