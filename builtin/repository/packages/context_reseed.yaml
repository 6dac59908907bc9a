schema_version: 1
id: context_reseed
name: Context reseed
summary: Carries a short handoff note from one session into the next.
tags: [context, bootstrap, output]
options:
  - id: mode
    type: choice
    prompt: When to write the note
    default: explicit
    choices:
      - value: explicit
        description: When the user asks for a reseed, handoff, session, context or continuity note.
      - value: auto
        description: After every reply.
  - id: max_chars
    type: integer
    prompt: Longest note, in characters
    description: Bounds both what is stored and what a new session is given.
    default: 1800
    minimum: 1
  - id: notice
    type: bool
    prompt: Show a notice when the note is refreshed
    default: false
components:
  - id: context_reseed_lib
    kind: lib
    source: context_reseed
    config:
      mode: ${options.mode}
      max_chars: ${options.max_chars}
      notice: ${options.notice}
  - id: context_reseed_bootstrap
    kind: bootstrap
    source: context_reseed
    target: agent/bootstrap/context_reseed_bootstrap
    pipeline: {group: serial, append: true}
  - id: context_reseed_output
    kind: output
    source: context_reseed
    target: agent/output/context_reseed_output
    pipeline: {group: serial, append: true}
  - id: context_reseed_skill
    kind: skill
    source: context_reseed
