# `demiurge slot test` runs these in the sandbox.
schema_version: 1
cases:
  - name: adds a notice to a reply with code
    given:
      response: "```sh\nmake install\n```"
    expect:
      sent: [Read the code before you run it.]
  - name: adds nothing to other replies
    given:
      response: Good morning.
    expect:
      sent: []
