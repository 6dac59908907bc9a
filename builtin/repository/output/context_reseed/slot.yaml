description: Writes the note for the next session, when asked or after every reply.
failure_policy: soft
capabilities:
  - fs.write:core/context
