description: Passes the user's message to the model.
entrypoint: module:process
capabilities: []
failure_policy: hard
