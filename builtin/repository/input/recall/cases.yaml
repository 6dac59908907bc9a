schema_version: 1
cases:
  - name: adds the passages that are near enough, with their marks
    given:
      text: When do I feed the cat?
      files: &files {workspace/cat.md: Milo eats at six., workspace/bills.md: Rent is due on the first.}
      embeddings: &meanings {"": [0, 0, 1], Milo: [1, 0, 0], feed: [0.9, 0.1, 0], Rent: [0, 1, 0]}
    expect:
      user: [{contains: "[cat.md:1]\nMilo eats at six.", lacks: Rent}]
      marks: {untrusted: true, private: true}
  - name: adds nothing when no passage is near
    given: {text: Good morning, files: *files, embeddings: *meanings}
    expect: {user: []}
