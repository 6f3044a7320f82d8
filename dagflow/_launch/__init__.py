"""What the command line and the HTTP service share: building a job, and reporting on its run."""
