schema_version: 1
id: redact
name: Redact
summary: Takes keys, passwords and card numbers out of messages, tool results and replies.
tags: [privacy, input, after_tool, output]
options:
  - {id: input, type: bool, default: true, prompt: Redact what people write}
  - {id: results, type: bool, default: true, prompt: Redact the results of tools}
  - {id: output, type: bool, default: true, prompt: Redact replies, description: Replies are then not shown as they are written.}
  - {id: emails, type: bool, default: false, prompt: Also take out mail addresses}
  - {id: phones, type: bool, default: false, prompt: Also take out phone numbers}
  - id: pattern
    prompt: A regular expression for what else to take out
    description: Separate several with |. Only a repeat at the end of one may be without an upper bound.
components:
  - id: redact_lib
    kind: lib
    source: redact
  - id: redact_input
    kind: input
    source: redact_input
    pipeline: {group: serial, before: base_input}
    when: {input: true}
    config: &settings
      emails: ${options.emails}
      phones: ${options.phones}
      pattern: ${options.pattern}
  - id: redact_results
    kind: after_tool
    source: redact_results
    pipeline: {group: serial, append: true}
    when: {results: true}
    config: *settings
  - id: redact_output
    kind: output
    source: redact_output
    pipeline: {group: serial, before: base_output}
    when: {output: true}
    config: *settings
