"""What a run keeps on disk, in a SQLite file or a PostgreSQL database (see `database.py`).

- The journal stores **facts**, as a run's events, and nothing about scheduling policy. Resuming
  evaluates the flows again on the recorded results, in the recorded order.
- A result is **on disk before its dependents start**. One thread to a journal commits for all
  the process's runs, in groups, off the event loop.
- A run has **one owner**, who holds a file lock or a lease, which ends if it dies. Other processes
  read the events, and leave answers, signals and cancellations in a table for the owner, who reads
  that table before it lets a deadline pass.
- Values are **JSON, never pickle**, and a value that would not come back the same is refused.
  Arguments are not stored, only a digest of them.
"""
