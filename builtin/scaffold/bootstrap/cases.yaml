# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: says how to write dates
    expect:
      bootstrap: [{contains: YYYY-MM-DD}]
