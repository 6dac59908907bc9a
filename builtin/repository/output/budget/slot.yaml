description: Adds the turn's tokens to what its sender has used today.
failure_policy: soft
capabilities:
  - state.sender.write:budget.*
