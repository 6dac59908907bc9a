description: Gives a new session what the agent has remembered.
failure_policy: soft
capabilities:
  - fs.read:core/memory
