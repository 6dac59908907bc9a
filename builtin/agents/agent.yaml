# What every core falls back on. This file is not a core: it takes only these three sections.

model:
  provider: auto
  model_name: null
  model_options: {}

ui:
  tool_display: summary

# auto, prompt or deny: by a tool's name, by the capability that it needs, or by its risk.
approval:
  tools: {}
  capabilities: {}
  risks: {}
