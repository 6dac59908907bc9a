description: Keeps write_file away from lock files.
entrypoint: module:process
# The slot runs only for the tools named here, and if it fails the call is stopped.
# With tool.rewrite:NAME it can also change the arguments, through ctx.call.rewrite.
capabilities:
  - tool.observe:write_file
