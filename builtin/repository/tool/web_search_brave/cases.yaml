schema_version: 1
cases:
  - name: gives the title, address and snippet of each result
    given:
      arguments: {query: grey heron, country: de}
      secrets: {BRAVE_SEARCH_API_KEY: a-key-for-tests}
      http: [{url: http, json: {web: {results: [{title: Herons, url: "https://example.com", description: Birds.}]}}}]
    expect:
      data: {results: [{title: Herons, url: "https://example.com", description: Birds.}]}
      requests: [{method: GET, url: {contains: q=grey+heron&count=5&country=DE}}]
  - name: asks for both ends of a range of dates
    given:
      arguments: {query: heron, date_after: "2026-01-01"}
      secrets: {BRAVE_API_KEY: a-key-for-tests}
    expect: {is_error: true, requests: []}
  - name: passes on a refusal
    given:
      arguments: {query: heron}
      secrets: {DEMIURGE_BRAVE_SEARCH_API_KEY: a-key-for-tests}
      http: [{url: http, status: 429, body: RATE_LIMITED}]
    expect: {is_error: true, content: {contains: RATE_LIMITED}}
