# The model reads the description and the schema to decide when to call the tool, and how.
description: Counts the words in a text.
entrypoint: module:execute
input_schema:
  type: object
  properties:
    text:
      type: string
      description: The text to count.
  required: [text]
  additionalProperties: false
# The tool can do only what is listed here, such as fs.read:workspace or network.fetch:example.com.
capabilities: []
risk: low
# prompt: a person approves each call. auto: nobody is asked.
approval_policy: prompt
