# The order in which slots run. An id is the name of a folder under bootstrap/, input/ or output/.
# Serial slots take part in the turn. Parallel slots run beside it, and cannot change it.
schema_version: 1
bootstrap:
  serial:
    - session_context
input:
  serial:
    - base_input
  parallel: []
output:
  serial:
    - base_output
  parallel: []
