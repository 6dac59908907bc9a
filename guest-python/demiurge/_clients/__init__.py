"""The `ctx` clients, each over the WIT interfaces of the same name."""
