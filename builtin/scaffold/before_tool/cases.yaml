# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: stops a write to a lock file
    given:
      call: {name: write_file, arguments: {path: Cargo.lock, content: ""}}
    expect:
      denied: A lock file is written by its package manager.
  - name: lets other writes through
    given:
      call: {name: write_file, arguments: {path: notes.txt, content: ""}}
    expect:
      denied: null
