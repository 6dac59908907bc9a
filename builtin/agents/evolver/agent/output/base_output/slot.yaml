description: Sends the model's reply, and so puts it in the history.
entrypoint: module:process
capabilities: []
failure_policy: hard
