"""Makes ordinary Python work over the host's interfaces. None of it is enforcement: the host checks again."""
