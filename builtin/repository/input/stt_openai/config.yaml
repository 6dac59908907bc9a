api_key: null
# The slot's grants name this host. To change it, run: demiurge package upgrade stt_openai --option base_url=URL
base_url: https://api.openai.com/v1
model: null
language: null
context_hint: null
timestamp_granularity: none
include_metadata: true
timeout_seconds: 100
