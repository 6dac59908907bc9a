schema_version: 1
cases:
  - name: adds an entry once
    given:
      arguments: {target: user, operations: [{action: add, content: Likes tea.}, {action: add, content: Likes tea.}]}
    expect: {is_error: false, files: {core/memory/USER.md: Likes tea.}}
  - name: replaces and removes by a part of the text
    given:
      files: &two {core/memory/MEMORY.md: "Use pip.\n§\nUse tabs."}
      arguments:
        target: memory
        operations: [{action: replace, old_text: pip, content: Use uv.}, {action: remove, old_text: tabs}]
    expect: {files: {core/memory/MEMORY.md: Use uv.}}
  - name: changes nothing when one operation of several is ambiguous
    given:
      files: *two
      arguments: {target: memory, operations: [{action: add, content: New.}, {action: remove, old_text: Use}]}
    expect: {is_error: true, content: {contains: matches 2}, files: *two}
  - name: refuses an entry that would split in two
    given: {arguments: {target: memory, action: add, content: "a\n§\nb"}}
    expect: {is_error: true}
  - name: lists both files
    given: {files: *two, arguments: {target: all, action: list}}
    expect: {data: {memory: {entries: [Use pip., Use tabs.]}, user: {entries: []}}}
