schema_version: 1
cases:
  - name: adds the turn's tokens to the day's
    given:
      metadata: &today {runtime_local_now: "2026-03-02T09:00:00+01:00"}
      usage: {input_tokens: 30, output_tokens: 12}
      state: {sender: {budget: {"2026-03-02": [5]}}}
    expect:
      state: {sender: {budget: {"2026-03-02": [5, 42]}}}
  - name: stores nothing for a turn that no model answered
    given: {metadata: *today}
    expect:
      state: {sender: {budget: null}}
