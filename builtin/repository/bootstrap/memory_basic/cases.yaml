schema_version: 1
cases:
  - name: explains the tool when nothing is stored
    expect:
      bootstrap: [{lacks: "###"}]
  - name: recalls both files, however they were saved
    given:
      files: {core/memory/MEMORY.md: "\uFEFFUse uv.\r\n§ \r\nDeploy on Fridays.\r\n", core/memory/USER.md: Likes tea.}
    expect:
      bootstrap: [{contains: "Use uv.\n§\nDeploy on Fridays.\n\n### About the user\n\nLikes tea."}]
      marks: {untrusted: false, private: false}
  - name: tells a sender who is no operator only their own
    given:
      sender: {channel: telegram, id: "8"}
      files:
        core/memory/MEMORY.md: Use uv.
        core/memory/USER.md: Likes tea.
        core/memory/people/telegram-8-14ccf5f1d6d265c1033a9c17/USER.md: Likes herons.
    expect:
      bootstrap: [{matches: "instructions\\.\n\n### About the user\n\nLikes herons\\.$"}]
  - name: passes on the marks of what it recalls
    given:
      files: {core/memory/MEMORY.md: "Use uv.\n§\n<!-- marks: private -->\nThe budget is 40."}
    expect:
      bootstrap: [{contains: "Use uv.\n§\nThe budget is 40."}]
      marks: {untrusted: false, private: true}
