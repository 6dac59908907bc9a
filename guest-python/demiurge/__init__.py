"""What a slot or tool imports: `demiurge.sdk` for types, and `demiurge.http` for requests that overlap."""
