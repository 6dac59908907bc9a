schema_version: 1
input:
  serial:
    - base_input
output:
  serial:
    - base_output
