# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: takes out an address
    given:
      call: {name: read_file, result: Write to sales@example.com today.}
    expect:
      replacement: Write to [address] today.
  - name: leaves other results alone
    given:
      call: {name: read_file, result: Nothing to hide.}
    expect:
      replacement: null
