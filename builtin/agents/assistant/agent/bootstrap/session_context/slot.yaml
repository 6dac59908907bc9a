description: Tells the model the date and where its workspace is.
entrypoint: module:process
capabilities: []
failure_policy: soft
