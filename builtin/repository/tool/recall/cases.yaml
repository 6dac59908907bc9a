schema_version: 1
cases:
  - name: gives the nearest passage with its place, and marks the session
    given:
      files:
        workspace/pets/cat.md: "\uFEFF\r\nMilo eats at six.\r\n"
        workspace/bills.txt: Rent is due on the first.
      embeddings: &meanings {"": [0, 0, 1], Milo: [1, 0, 0], feed: [0.8, 0.6, 0], Rent: [0, 1, 0]}
      arguments: {query: "When do I feed the cat?", limit: 1}
    expect:
      content: "[pets/cat.md:2]\nMilo eats at six."
      data: [{path: pets/cat.md, line: 2, score: 0.8}]
      marks: {untrusted: true, private: true}
  - name: reads no hidden file, no code and no library
    given:
      files: {workspace/.notes/a.md: Milo, workspace/cat.py: Milo, workspace/node_modules/a/README.md: Milo}
      embeddings: *meanings
      arguments: {query: feed}
    expect: {data: [], embedded: {lacks: Milo}}
  - name: names a document that it leaves out
    given:
      files: {workspace/a.txt: "Milo\0"}
      embeddings: *meanings
      arguments: {query: feed}
    expect: {content: {contains: a.txt is not text}}
