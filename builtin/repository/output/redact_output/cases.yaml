schema_version: 1
cases:
  - name: takes a card number out of the reply
    given: {response: The card is 4111-1111-1111-1111.}
    expect: {output: "The card is [redacted card].", sent: []}
  - name: leaves a reply alone that only repeats a label
    given: {response: "Set PASSWORD=[redacted secret] again."}
    expect: {output: null}
