"""Search of the workspace's documents by meaning, with an index that follows their changes."""
