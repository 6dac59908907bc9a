description: >-
  Keep short, lasting facts for later sessions, or list what is kept. Give one action, or several in `operations`,
  which all happen or none does. Space is limited: when it runs out, shorten or remove entries in the same call.
input_schema:
  type: object
  properties:
    target:
      enum: [memory, user, all]
      type: string
      description: "`user` for facts about the user, `memory` for the rest. `all` is only for listing."
    action: {type: string, enum: [add, replace, remove, list]}
    content: {type: string, description: "The whole new entry, for add and replace."}
    old_text: {type: string, description: "Text that only one entry holds, for replace and remove."}
    operations:
      type: array
      items:
        type: object
        properties:
          action: {type: string, enum: [add, replace, remove]}
          content: {type: string}
          old_text: {type: string}
        required: [action]
        additionalProperties: false
  required: [target]
  additionalProperties: false
risk: medium
# What is saved steers every later session, so a session that has read untrusted text asks first.
approval_policy: guarded
effect: change
# The code passes on the marks of each entry that it shows.
result: trusted
capabilities:
  - fs.write:core/memory
