# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: asks for one sentence after tl;dr
    given:
      text: "tl;dr how does DNS work?"
    expect:
      system: [Answer in one sentence.]
  - name: leaves other messages alone
    given:
      text: How does DNS work?
    expect:
      system: []
