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
