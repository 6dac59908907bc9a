schema_version: 1
# These hold in the default mode, `explicit`.
cases:
  - name: keeps the conversation, without its credentials
    given:
      history: [{role: user, content: "Use token=abc123 for heron"}, {role: assistant, content: Understood.}]
      text: Write a handoff note
      response: Next, ship it.
    expect:
      sent: []
      files:
        core/context/reseed.md: |-
          User: Use token=[redacted] for heron
          Assistant: Understood.
          User: Write a handoff note
          Assistant: Next, ship it.
  - name: "writes for: Please write a context reseed note for the next session."
    given: {text: "Please write a context reseed note for the next session.", files: &old {core/context/reseed.md: old note}}
    expect: &written {files: {core/context/reseed.md: {lacks: old note}}}
  - name: "writes for: Can you save a hand-off note?"
    given: {text: "Can you save a hand-off note?", files: *old}
    expect: *written
  - name: "writes for: Update the continuity notes, please"
    given: {text: "Update the continuity notes, please", files: *old}
    expect: *written
  - name: "writes for: session note"
    given: {text: "session note", files: *old}
    expect: *written
  - name: "writes for: Don't forget to leave a handoff for tomorrow"
    given: {text: "Don't forget to leave a handoff for tomorrow", files: *old}
    expect: *written
  - name: "writes for: Make a note for the next session: we chose redb"
    given: {text: "Make a note for the next session: we chose redb", files: *old}
    expect: *written
  - name: "writes for: 请写一份交接笔记"
    given: {text: "请写一份交接笔记", files: *old}
    expect: *written
  - name: "writes for: 帮我更新一下上下文备注，下次继续"
    given: {text: "帮我更新一下上下文备注，下次继续", files: *old}
    expect: *written
  - name: "writes for: 请为下一个 session 写 reseed note"
    given: {text: "请为下一个 session 写 reseed note", files: *old}
    expect: *written
  - name: "writes for: 别忘了留个会话笔记"
    given: {text: "别忘了留个会话笔记", files: *old}
    expect: *written
  - name: "ignores: What is a handoff note?"
    given: {text: "What is a handoff note?", files: *old}
    expect: &kept {files: *old}
  - name: "ignores: Don't write a session note."
    given: {text: "Don't write a session note.", files: *old}
    expect: *kept
  - name: "ignores: Explain the context of this note"
    given: {text: "Explain the context of this note", files: *old}
    expect: *kept
  - name: "ignores: Please reseed the random generator"
    given: {text: "Please reseed the random generator", files: *old}
    expect: *kept
  - name: "ignores: Write a TCP handoff function"
    given: {text: "Write a TCP handoff function", files: *old}
    expect: *kept
  - name: "ignores: I read the session notes yesterday"
    given: {text: "I read the session notes yesterday", files: *old}
    expect: *kept
  - name: "ignores: 什么是交接笔记？"
    given: {text: "什么是交接笔记？", files: *old}
    expect: *kept
  - name: "ignores: 不要写交接笔记"
    given: {text: "不要写交接笔记", files: *old}
    expect: *kept
  - name: "ignores: 这个会话的上下文太长了"
    given: {text: "这个会话的上下文太长了", files: *old}
    expect: *kept
  - name: writes another sender's note apart, with the session's marks
    given:
      sender: {channel: telegram, id: "8"}
      marks: {untrusted: true}
      text: Write a handoff note
      files: *old
    expect:
      files:
        core/context/reseed.md: old note
        core/context/reseed.14ccf5f1d6d265c1033a9c17.md: "<!-- marks: untrusted -->\nUser: Write a handoff note\nAssistant: ok"
