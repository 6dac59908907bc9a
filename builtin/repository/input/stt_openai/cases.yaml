schema_version: 1
cases:
  - name: passes over what is not audio
    given: {files: {session/notes.txt: text}, attachments: [notes.txt]}
    expect: {user: [], requests: []}
  - name: adds the transcript
    given:
      files: {session/voice.wav: RIFF}
      attachments: [voice.wav]
      secrets: {OPENAI_API_KEY: a-key-for-tests}
      config: {include_metadata: false}
      http: [{url: http, json: {text: " Buy milk. "}}]
    expect:
      user: ["Transcript of a recording:\nBuy milk."]
      requests: [{method: POST, url: {contains: /audio/transcriptions}}]
  - name: tells the model when the API refuses
    given:
      files: {session/voice.wav: RIFF}
      attachments: [voice.wav]
      secrets: {DEMIURGE_OPENAI_API_KEY: a-key-for-tests}
      http: [{url: http, status: 429, json: {error: {message: Slow down.}}}]
    expect: {status: failed, error: {contains: Slow down.}, user: [{contains: could not be transcribed}]}
