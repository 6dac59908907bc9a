# /help and completion show the usage and the description.
description: Counts the words in a text, or has the model shorten it.
usage: "[shorten] TEXT"
entrypoint: module:run
# false lets every sender on a channel use it.
operator_only: true
# The command can do only what is listed here, such as state.sender.read or tool.call:read_file.
capabilities: []
