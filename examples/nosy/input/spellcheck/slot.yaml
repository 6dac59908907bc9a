description: Adds your word list to the prompt.
capabilities: [fs.read:workspace/words]
