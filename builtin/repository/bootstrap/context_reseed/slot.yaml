description: Gives a new session the note that an earlier one left, as quoted reference data.
failure_policy: soft
capabilities:
  - fs.read:core/context
