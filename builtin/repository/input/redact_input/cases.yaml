schema_version: 1
cases:
  - name: takes out a key, and says so
    given: {text: "Why does sk-example-0123456789abcdef fail?"}
    expect: {rewrite: "Why does [redacted key] fail?", sent: [{contains: redacted}]}
  - name: takes out a password that is told in words
    given: {text: My password is tiger77 and the token is expired}
    expect: {rewrite: "My password is [redacted secret] and the token is expired"}
  - name: takes out card numbers, and no other long number
    given:
      config: {phones: false, pattern: null}
      text: 2024 4111 1111 1111 1111 123, 378282246310005, order 4111111111111112
    expect: {rewrite: "2024 [redacted card] 123, [redacted card], order 4111111111111112"}
  - name: leaves addresses and phone numbers unless asked
    given:
      config: {emails: false, phones: false, pattern: null}
      text: &contact Ask sales@example.com, +44 20 7946 0000 or (202) 555-0100 about left-pad@1.3.0 by 2030-01-15.
    expect: {rewrite: null, sent: []}
  - name: takes them out when asked
    given: {config: {emails: true, phones: true, pattern: null}, text: *contact}
    expect: {rewrite: "Ask [redacted address], [redacted phone] or [redacted phone] about left-pad@1.3.0 by 2030-01-15."}
  - name: takes out what the operator's own pattern matches
    given: {config: {pattern: 'CUST-\d+|(?i:project \w{1,20}-x)'}, text: CUST-4417 is on Project Heron-X.}
    expect: {rewrite: "[redacted text] is on [redacted text]."}
  - name: refuses a pattern that could backtrack without end
    given: {config: {pattern: (a+)+b}}
    expect: {error: {contains: could take too long}}
  - name: refuses a pattern that is none
    given: {config: {pattern: (a}}
    expect: {error: {contains: not a regular expression}}
