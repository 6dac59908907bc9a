schema_version: 1

agent:
  id: assistant
  summary: A general assistant that works in a folder of yours.

runtime:
  surface_root: agent
  max_model_steps: 90
  workspace: null

# Whatever is left open here comes from ../agent.yaml.
model:
  provider: auto
  model_name: null
  model_options: {}

# telegram, webhook, slack, mattermost, matrix, email or openai, served by `demiurge gateway`.
channels: {}

slots:
  tools: agent/tools

tools:
  toolsets:
    - coding
    - demiurge_control
    - schedule
    - python
    - conversation
  metadata: {}

approval:
  default: null
  tools: {}
  capabilities: {}
  risks: {}
  # The first that matches a call applies, so a `deny` goes at the top. `demiurge approvals` lists, adds and explains them.
  rules:
    - {capability: fs.read, sender: others, policy: prompt}

capabilities:
  # What the model's tools may do, subject to approval. Slots and authored tools get none of this.
  defaults:
    fs.read: {}
    fs.write: {}
    terminal.exec: {}
    network.fetch: {}
    session.read: {}
    task.control: {}
    schedule.manage: {}
    agents.spawn:assistant: {}
    agents.spawn:evolver: {}
    tool.call:evolve_core: {}
    tool.call:rollback_core: {}
  # More grants for one slot or tool, by its folder, such as `agent/output/archive: [fs.write:workspace/reports]`.
  slots: {}

dependencies:
  mode: host_shared
  allow_additional_dependencies: false
