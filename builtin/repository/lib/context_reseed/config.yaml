mode: explicit # or auto, to write the note after every reply
max_chars: 1800
notice: false
