"""Two small files of facts that last between sessions."""
