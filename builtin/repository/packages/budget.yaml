schema_version: 1
id: budget
name: Budget
summary: Gives each sender a daily ceiling of tokens, and a cheaper model as they near it.
tags: [limits, cost, routing]
options:
  - id: daily_tokens
    type: integer
    prompt: Tokens that one sender may use in a day
    default: 500000
    minimum: 0
    required: true
  - id: cheaper_model
    prompt: A cheaper model of the same provider
    description: Leave it empty to keep the usual model up to the ceiling.
  - id: cheaper_at_percent
    type: integer
    prompt: Share of the ceiling from which the cheaper model answers, in percent
    default: 80
    minimum: 0
    required: true
  - id: exempt_operators
    type: bool
    prompt: Let operators go past the ceiling
    default: false
  - id: message
    prompt: What a sender is told at the ceiling
    default: You have reached today's limit. Please write again tomorrow.
    required: true
components:
  - id: budget_check
    kind: input
    source: budget
    target: agent/input/budget_check
    pipeline: {group: serial, append: true}
    config:
      daily_tokens: ${options.daily_tokens}
      cheaper_model: ${options.cheaper_model}
      cheaper_at_percent: ${options.cheaper_at_percent}
      exempt_operators: ${options.exempt_operators}
      message: ${options.message}
  - id: budget_count
    kind: output
    source: budget
    target: agent/output/budget_count
    pipeline: {group: serial, append: true}
