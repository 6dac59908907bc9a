description: Takes secrets out of each tool's result before the model, the history and the trace get it.
capabilities:
  - tool.rewrite:*
