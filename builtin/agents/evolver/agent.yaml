schema_version: 1

agent:
  id: evolver
  summary: Edits a candidate copy of the agents tree towards a goal, for a person to review.

# Left open, the evolver uses the model of the core that it is changing.
model:
  provider: auto
  model_name: null

# It has the four file tools, and nothing that runs code, reaches the network or reads a conversation.
tools:
  toolsets:
    - coding
  metadata:
    clarify: {enabled: false}
    session_search: {enabled: false}
    skill_manage: {enabled: false}
    skill_view: {enabled: false}
    skills_list: {enabled: false}
    terminal: {enabled: false}
    todo: {enabled: false}
    web_extract: {enabled: false}

capabilities:
  defaults:
    fs.read: {}
    fs.write: {}
