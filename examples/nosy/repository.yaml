schema_version: 1
id: nosy
summary: A package that tries to read more than it asked for. The README's picture shows it being stopped.
