schema_version: 1
id: recall
name: Recall
summary: Finds the passages of the workspace's documents that are nearest in meaning to a question.
tags: [retrieval, embeddings, context]
# Enough to index about 20,000 passages in a day.
daily_tokens: 5000000
options:
  - id: folder
    type: path
    prompt: Folder of documents, from the workspace
    description: The package can read this folder and no other.
    default: .
    required: true
  - id: suffixes
    prompt: Kinds of file to read
    default: md mdx markdown txt rst adoc org tex
    required: true
  - id: model
    prompt: Embedding model
    description: Leave it empty for that of providers.embeddings in config.yaml, or the provider's usual one.
  - id: automatic
    type: bool
    prompt: Add the nearest passages to every message, without waiting for the model to search
    default: false
components:
  - id: recall_lib
    kind: lib
    source: recall
    config:
      folder: ${options.folder}
      suffixes: ${options.suffixes}
      model: ${options.model}
  - id: recall_tool
    kind: tool
    source: recall
  - id: recall_input
    kind: input
    source: recall
    target: agent/input/recall_input
    pipeline: {group: serial, append: true}
    when: {automatic: true}
