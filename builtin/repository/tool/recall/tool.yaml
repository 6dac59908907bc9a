description: >-
  Search the user's documents by meaning, and get the nearest passages with their files and lines. Use it for a question
  that their notes or manuals may answer, when you do not know the file or the exact words. The nearest passages are
  given even when none is relevant, so judge them.
input_schema:
  type: object
  properties:
    query: {type: string, minLength: 1, description: "A question, or a sentence like the one that you hope to find."}
    limit: {type: integer, minimum: 1, maximum: 20, description: "How many passages. The default is 5."}
    refresh: {type: boolean, description: "Check every file for changes first, if a recent edit seems to be missing."}
  required: [query]
  additionalProperties: false
risk: low
approval_policy: auto
effect: read
timeout_seconds: 300
capabilities:
  - fs.read:workspace/${options.folder}
  - fs.write:own
  - model.embed
