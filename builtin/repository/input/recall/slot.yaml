description: Gives the model the passages of the workspace's documents that are nearest to the user's message.
failure_policy: soft
timeout_seconds: 300
capabilities:
  - fs.read:workspace/${options.folder}
  - fs.write:own
  - model.embed
