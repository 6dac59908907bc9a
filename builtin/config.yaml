# The host's settings. Each is optional, and no core or package can change one.
# `demiurge sdk` writes a JSON Schema of them all, for your editor.

runtime:
  default_core: assistant
  # An IANA name such as Asia/Shanghai. Without one, the system's zone is used.
  timezone: null

channel:
  # What a message does while its conversation is in a turn: interrupt or queue.
  busy_mode: interrupt

# `demiurge setup` fills this in. Keys belong in `.env`, beside this file.
providers:
  default: null
  builtin: {}
  custom: {}

packages:
  repositories:
    builtin:
      type: builtin
