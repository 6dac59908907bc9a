schema_version: 1
cases:
  - name: lets a sender through, and forgets earlier days
    given:
      metadata: &today {runtime_local_now: "2026-03-02T09:00:00+01:00"}
      config: {daily_tokens: 100, cheaper_at_percent: 80}
      state: {sender: {budget: {"2026-03-01": [900], "2026-03-02": [40, 39]}}}
    expect:
      reply: null
      model: null
      state: {sender: {budget: {equals: {"2026-03-02": [40, 39]}}}}
  - name: answers in the model's place at the ceiling
    given:
      metadata: *today
      config: {daily_tokens: 100, exempt_operators: true, message: Enough.}
      sender: {channel: telegram, id: "7", operator: false}
      state: &spent {sender: {budget: {"2026-03-02": [60, 40]}}}
    expect: {reply: Enough.}
  - name: lets an operator past it, if they are exempt
    given:
      metadata: *today
      config: {daily_tokens: 100, exempt_operators: true}
      state: *spent
    expect: {reply: null, model: null}
