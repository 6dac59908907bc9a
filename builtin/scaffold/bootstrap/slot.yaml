description: Tells the model how to write dates.
entrypoint: module:process
# The slot can do only what is listed here, such as state.session.write or network.fetch:example.com.
capabilities: []
# soft: a failure is reported and the turn goes on. hard: the turn fails.
failure_policy: soft
