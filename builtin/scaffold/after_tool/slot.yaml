description: Takes mail addresses out of what read_file gives back.
entrypoint: module:process
# The slot runs only for the tools named here, and if it fails the result is withheld.
# To read results without changing them, tool.observe:NAME is enough.
capabilities:
  - tool.rewrite:read_file
