schema_version: 1
id: web_search_brave
name: Brave web search
summary: Gives the model a web_search tool backed by the Brave Search API.
tags: [web, search, "provider:brave"]
options:
  - id: api_key
    type: secret
    prompt: API key
    description: Leave it empty to use the secret DEMIURGE_BRAVE_SEARCH_API_KEY, BRAVE_SEARCH_API_KEY or BRAVE_API_KEY.
  - id: base_url
    type: url
    prompt: Address of the search endpoint
    description: The package can reach this host and no other.
    default: https://api.search.brave.com/res/v1/web/search
    required: true
components:
  - id: web_search_tool
    kind: tool
    source: web_search_brave
    target: agent/tools/web_search
    config:
      api_key: ${options.api_key}
      base_url: ${options.base_url}
