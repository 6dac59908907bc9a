# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: counts the words
    given:
      arguments: {text: one two three}
    expect:
      content: 3 words
