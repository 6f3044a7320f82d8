"""Values as JSON, and their digests. The journal and the cluster both use these."""
