description: Takes secrets out of a message before the model and the history get it.
# If it fails, the message must not go on as it is.
failure_policy: hard
capabilities:
  - input.rewrite
