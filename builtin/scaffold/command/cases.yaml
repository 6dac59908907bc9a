# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: counts the words
    given:
      text: one two three
    expect:
      content: 3 words
  - name: asks the model to shorten a text
    given:
      text: shorten It was a very long day.
    expect:
      prompt: {contains: It was a very long day.}
