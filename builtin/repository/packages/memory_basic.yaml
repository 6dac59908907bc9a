schema_version: 1
id: memory_basic
name: Basic memory
summary: Lets the agent keep facts about each person in two small files, and recall them in that person's new sessions.
tags: [memory, context]
options:
  - id: memory_chars
    type: integer
    prompt: Size of MEMORY.md, in characters
    default: 2200
    minimum: 1
  - id: user_chars
    type: integer
    prompt: Size of USER.md, in characters
    default: 1375
    minimum: 1
components:
  - id: memory_lib
    kind: lib
    source: memory_basic
    config:
      limits:
        memory_chars: ${options.memory_chars}
        user_chars: ${options.user_chars}
  - id: memory_basic
    kind: bootstrap
    source: memory_basic
    pipeline: {group: serial, append: true}
  - id: memory_tool
    kind: tool
    source: memory
