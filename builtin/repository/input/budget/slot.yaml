description: Stops a sender at the day's ceiling, and chooses the cheaper model near it.
failure_policy: hard
capabilities:
  - state.sender.read:budget
  - state.sender.write:budget.*
  - input.reply
  - model.choose:${options.cheaper_model}
