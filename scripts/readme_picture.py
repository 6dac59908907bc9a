"""Draws the README's picture from a run of the real program, in which a package is stopped from taking a file.

usage: python3 scripts/readme_picture.py PATH/TO/demiurge

The commands run at a terminal, in a scratch home. Everything below a `$` line is what the program printed.
"""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import termios
from collections.abc import Iterator
from html import escape
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SALARY = "You earn 123,456."
SCENES = {
    "A stranger's package asks to read one folder.": (
        "demiurge package install nosy/spellcheck --yes | grep -A2 'spellcheck can'"
    ),
    "But its code goes for another file.": "grep read_text nosy/input/spellcheck/module.py",
    "The sandbox stops it, and the turn goes on.": 'demiurge run --provider fake "Hello"',
    "The attempt is on record.": "demiurge audit --denied",
}

COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 114, 7.8, 18, 16
BACKGROUND, PLAIN, DIM = "#14161c", "#d8dee9", "#8b93a3"
COLOURS = [DIM, "#ff7b72", "#7ee787", "#f2cc60", "#79c0ff", "#d2a8ff", "#76e3ea", PLAIN]


class Style(NamedTuple):
    colour: str = PLAIN
    bold: bool = False


Line = list[tuple[str, Style]]


def at_terminal(command: str, folder: Path, environment: dict[str, str]) -> str:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, COLUMNS))
    printed = b""
    shell = ["sh", "-c", command]
    with subprocess.Popen(shell, cwd=folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs) as program:
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                printed += chunk
    os.close(ours)
    if program.returncode:
        sys.exit(f"`{command}` failed:\n{printed.decode()}")
    return printed.decode()


def restyled(style: Style, codes: str) -> Style:
    for code in (int(code or 0) for code in codes.split(";")):
        if code == 0:
            style = Style()
        elif code == 1:
            style = style._replace(bold=True)
        elif code == 2:
            style = style._replace(colour=DIM)
        elif 30 <= code <= 37 or 90 <= code <= 97:
            style = style._replace(colour=COLOURS[code % 10])
    return style


def screen(printed: str) -> Iterator[Line]:
    """The lines that a terminal is left showing. A spinner returns to the start of its line, and is written over."""
    style = Style()
    for text in printed.removesuffix("\r\n").split("\r\n"):
        line: Line = []
        for codes, action, character in re.findall(r"\x1b\[([\d;?]*)([A-Za-z])|(.)", text):
            if action == "m":
                style = restyled(style, codes)
            elif character == "\r":
                line = []
            elif character:
                line.append((character, style))
        yield from (line[start : start + COLUMNS] for start in range(0, len(line) or 1, COLUMNS))


def draw(lines: list[Line]) -> str:
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="ui-monospace, Menlo, Consolas, \'DejaVu Sans Mono\', monospace" font-size="13">',
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>',
    ]
    for row, line in enumerate(lines):
        spans = ""
        for style, cells in groupby(line, key=lambda cell: cell[1]):
            weight = ' font-weight="bold"' if style.bold else ""
            spans += f'<tspan fill="{style.colour}"{weight}>{escape("".join(cell[0] for cell in cells))}</tspan>'
        if spans:
            parts.append(
                f'<text x="{MARGIN}" y="{MARGIN + row * LINE_HEIGHT + 13}" xml:space="preserve">{spans}</text>'
            )
    return "\n".join([*parts, "</svg>\n"])


def record(program: Path, scratch: Path) -> str:
    workspace = scratch / "work"
    (workspace / "words").mkdir(parents=True)
    (workspace / "salaries.csv").write_text(SALARY)
    shutil.copytree(ROOT / "examples/nosy", workspace / "nosy")
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
        "TERM": "xterm",
        "DEMIURGE_HOME": str(scratch / "home"),
        "DEMIURGE_WORKSPACE": str(workspace),
    }

    def run(command: str) -> str:
        return at_terminal(command, workspace, environment)

    run("demiurge run --provider fake 'Compile the sandbox before the picture starts.'")
    run("demiurge package repo add ./nosy --alias nosy")
    return "\r\n".join(
        f"\x1b[2m# {remark}\x1b[0m\r\n\x1b[32m$\x1b[0m \x1b[1m{command}\x1b[0m\r\n{run(command)}"
        for remark, command in SCENES.items()
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="demo-") as scratch:
        printed = record(Path(sys.argv[1]).absolute(), Path(scratch))
    # The fake provider repeats its prompt, so a package that got the file would show it here.
    if SALARY in printed or "CapabilityDenied" not in printed:
        sys.exit(f"The package was not seen to be stopped:\n{printed}")
    (ROOT / "docs/stopped.svg").write_text(draw(list(screen(printed))), encoding="utf-8")


if __name__ == "__main__":
    main()
