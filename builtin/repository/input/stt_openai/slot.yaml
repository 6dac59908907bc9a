description: Adds a transcript of each attached recording to the user's message.
failure_policy: soft
capabilities:
  # A recording can arrive at any point of a conversation. Only the recording is sent.
  - conversation.private
  - network.fetch:${options.base_url}
  - secret.use:DEMIURGE_OPENAI_API_KEY@${options.base_url}
  - secret.use:OPENAI_API_KEY@${options.base_url}
