schema_version: 1
id: stt_openai
name: OpenAI speech to text
summary: Transcribes attached audio with OpenAI's API, or a server like it, before the model answers.
tags: [audio, stt, speech-to-text, input, "provider:openai"]
options:
  - id: api_key
    type: secret
    prompt: API key
    description: Leave it empty to use the secret DEMIURGE_OPENAI_API_KEY or OPENAI_API_KEY.
  - id: base_url
    type: url
    prompt: Address of the API
    description: The package can reach this host and no other.
    default: https://api.openai.com/v1
    required: true
  - id: model
    prompt: Model
    description: Leave it empty for gpt-4o-mini-transcribe, or whisper-1 with timestamps.
  - id: language
    prompt: Spoken language
    description: An ISO 639-1 code such as en or zh. Leave it empty to have it detected.
  - id: context_hint
    prompt: Names and terms to expect
  - id: timestamp_granularity
    type: choice
    prompt: Timestamps in the transcript
    default: none
    choices: [none, segment, word]
  - id: include_metadata
    type: bool
    prompt: Name the file, language and length above each transcript
    default: true
components:
  - id: stt_input
    kind: input
    source: stt_openai
    target: agent/input/speech_to_text
    pipeline: {group: serial, append: true}
    config:
      api_key: ${options.api_key}
      base_url: ${options.base_url}
      model: ${options.model}
      language: ${options.language}
      context_hint: ${options.context_hint}
      timestamp_granularity: ${options.timestamp_granularity}
      include_metadata: ${options.include_metadata}
