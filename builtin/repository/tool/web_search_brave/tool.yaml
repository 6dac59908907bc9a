description: Search the web with Brave. Gives the title, address and a snippet of each result.
input_schema:
  type: object
  properties:
    query:
      type: string
      minLength: 1
      maxLength: 400
      description: At most 50 words. Quoted phrases, site:, filetype:, and -word narrow it.
    count: {type: integer, minimum: 1, maximum: 20, description: "How many results; 5 unless given."}
    country: {type: string, description: "Two letters, such as DE."}
    search_lang: {type: string, description: "The language of the results, such as en or zh-hans."}
    ui_lang: {type: string, description: "A locale such as en-US."}
    safesearch: {type: string, enum: ["off", moderate, strict]}
    freshness: {type: string, enum: [pd, pw, pm, py], description: "Only the past day, week, month or year."}
    date_after: {type: string, pattern: '^\d{4}-\d\d-\d\d$', description: "YYYY-MM-DD, with date_before."}
    date_before: {type: string, pattern: '^\d{4}-\d\d-\d\d$', description: "YYYY-MM-DD, with date_after."}
  required: [query]
  additionalProperties: false
risk: medium
approval_policy: prompt
# A query goes to the one search service, so there is no recipient to vouch for.
effect: send
capability: network.fetch
capabilities:
  # People search for what they are working on, so it has to run after a file has been read.
  - conversation.private
  - network.fetch:${options.base_url}
  - secret.use:DEMIURGE_BRAVE_SEARCH_API_KEY@${options.base_url}
  - secret.use:BRAVE_SEARCH_API_KEY@${options.base_url}
  - secret.use:BRAVE_API_KEY@${options.base_url}
