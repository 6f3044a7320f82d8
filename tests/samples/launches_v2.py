"""The graph of launches-v2.db: a job and a submission, each with a thread, tags and deps.

The job's paths were made relative, so that it resumes wherever this file is.
"""

from dagflow import approval, current, task


def deps(id, tags):
    return tags["user"]


@task
def who(thread):
    return f"{current().deps} in {thread}"


def graph(thread):
    return who(approval(thread))
