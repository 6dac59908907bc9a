"""A bounded note that one session leaves for the next."""
