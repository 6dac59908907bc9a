description: Takes secrets out of a reply before anyone sees it.
capabilities:
  - output.rewrite
