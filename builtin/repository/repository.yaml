schema_version: 1
id: builtin
name: Built-in packages
summary: The packages that ship inside the demiurge binary.
