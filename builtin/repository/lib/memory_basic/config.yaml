# Both files go into every session's prompt, so their sizes are bounded.
limits:
  memory_chars: 2200
  user_chars: 1375
