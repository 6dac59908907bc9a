#!/usr/bin/env python3.14
"""Builds a wheel for Demiurge's sandbox from the source of a library that has C extensions.

It runs the source's own build on this machine, outside any sandbox, so give it only source that you trust.
It needs Python 3.14 with its headers, and `pip install ziglang` for the C compiler.
"""

import argparse
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PLATFORM = "wasi-0.0.0-wasm32"
SUFFIX = ".cpython-314-wasm32-wasi.so"
# The build calls this script again as its compiler, with this first argument and then the folder of the build.
AS_COMPILER = "--as-compiler"

# What Python's public headers ask about the machine, answered for the guest.
PYCONFIG = """
    ALIGNOF_LONG=4 ALIGNOF_MAX_ALIGN_T=16 ALIGNOF_SIZE_T=4 DOUBLE_IS_LITTLE_ENDIAN_IEEE754=1 HAVE_ALIGNED_REQUIRED=1
    HAVE_LARGEFILE_SUPPORT=1 HAVE_PTHREAD_H=1 HAVE_SSIZE_T=1 HAVE_SYS_STAT_H=1 HAVE_SYS_TYPES_H=1 HAVE_UNISTD_H=1
    HAVE_WCHAR_H=1 SIZEOF_DOUBLE=8 SIZEOF_FLOAT=4 SIZEOF_INT=4 SIZEOF_LONG=4 SIZEOF_LONG_DOUBLE=16 SIZEOF_LONG_LONG=8
    SIZEOF_OFF_T=8 SIZEOF_PID_T=4 SIZEOF_PTHREAD_T=4 SIZEOF_SHORT=2 SIZEOF_SIZE_T=4 SIZEOF_TIME_T=8 SIZEOF_UINTPTR_T=4
    SIZEOF_VOID_P=4 SIZEOF_WCHAR_T=4 SIZEOF__BOOL=1 WITH_DOC_STRINGS=1 _GNU_SOURCE=1
    HAVE_PROTOTYPES=1 HAVE_STDINT_H=1 STDC_HEADERS=1
"""
# Nothing unwinds in the guest, so code that would jump out of an error ends the call instead.
SETJMP = """#pragma once
typedef int jmp_buf[1];
#define setjmp(buffer) ((void)(buffer), 0)
static inline _Noreturn void longjmp(jmp_buf buffer, int value) { __builtin_trap(); }
"""
EMULATED = [f"-D_WASI_EMULATED_{name}" for name in ("SIGNAL", "PROCESS_CLOCKS", "GETPID", "MMAN")]
# Options that Python's own build settings pass on, and that are for this machine.
FOR_THIS_MACHINE = ("-m", "-pthread", "-fstack-", "-fcf-", "-flto", "-fno-plt", "-Wl,", "-g", "--sysroot")


def zig_folder() -> Path:
    found = importlib.util.find_spec("ziglang")
    if found is None or found.origin is None:
        sys.exit(f"The C compiler is missing. Install it with: {sys.executable} -m pip install ziglang")
    return Path(found.origin).parent


def run(command: list[str | Path], folder: Path | None = None, environment: dict[str, str] | None = None) -> None:
    if subprocess.run(command, cwd=folder, env=environment).returncode != 0:
        sys.exit(f"This failed: {shlex.join(map(str, command))}")


def without_this_machine(arguments: list[str], work: Path) -> list[str]:
    """Its headers and libraries would be found first. The source's own are relative, or in the build's folder."""
    kept: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        option = next((option for option in ("-I", "-L", "-isystem", "-B") if argument.startswith(option)), None)
        if option is not None:
            folder = argument.removeprefix(option) or next(rest, "")
            if Path(folder).resolve().is_relative_to(work) and option != "-B":
                kept.append(option + folder)
        elif not argument.startswith(FOR_THIS_MACHINE):
            kept.append(argument)
    return kept


def link_library(zig: Path, arguments: list[str], work: Path) -> list[str | Path]:
    """libc and Python are the guest's, so their symbols stay as imports."""
    output = arguments[arguments.index("-o") + 1]
    objects = [argument for argument in arguments if argument.endswith((".o", ".a"))]
    folders = [work / "lib", *(Path(argument[2:]) for argument in arguments if argument.startswith("-L"))]
    archives = [folder / f"lib{name[2:]}.a" for name in arguments if name.startswith("-l") for folder in folders]
    shared = ["-shared", "--experimental-pic", "--unresolved-symbols=import-dynamic", "--export=__wasm_call_ctors"]
    return [zig / "zig", "wasm-ld", *shared, "--strip-debug", *objects, *filter(Path.exists, archives), "-o", output]


def compile_or_link(work: Path, zig: Path, given: list[str]) -> None:
    arguments = without_this_machine(given, work)
    if any(argument.endswith((".cc", ".cpp", ".cxx")) for argument in arguments):
        sys.exit("This script builds C, and the library has C++.")
    command: list[str | Path]
    if "-shared" in arguments:
        command = link_library(zig, arguments, work)
    elif {"-c", "-E", "-S"}.intersection(arguments):
        libc = zig / "lib/libc/include"
        headers = [work / "include", zig / "lib/include", libc / "wasm-wasi-musl", libc / "generic-musl"]
        command = [zig / "zig", "clang", "--target=wasm32-wasip1", "-O2", "-fPIC", "-fvisibility=default", "-nostdinc"]
        command += [*(f"-isystem{folder}" for folder in headers), *EMULATED, *arguments]
    else:
        # A configure script links small programs to learn what there is.
        command = [zig / "zig", "cc", "--target=wasm32-wasi", f"-I{work / 'include'}", *EMULATED, *arguments]
    os.execv(command[0], tuple(command))


def prepare(work: Path) -> dict[str, str]:
    """Writes the headers and the compiler's commands, and gives the environment that makes a build use them."""
    python = Path(sysconfig.get_path("include"))
    if sys.version_info[:2] != (3, 14) or not (python / "Python.h").exists():
        sys.exit("Run this with Python 3.14, as the sandbox has, and install its headers.")
    zig = zig_folder()
    shutil.copytree(python, work / "include")
    settings = (setting.replace("=", " ") for setting in PYCONFIG.split())
    (work / "include/pyconfig.h").write_text("".join(f"#define {setting}\n" for setting in settings))
    (work / "include/setjmp.h").write_text(SETJMP)
    (work / "lib").mkdir()
    commands: dict[str, list[str | Path]] = {
        "cc": [sys.executable, "-I", Path(__file__).resolve(), AS_COMPILER, work, zig],
        "ar": [zig / "zig", "ar"],
        "ranlib": [zig / "zig", "ranlib"],
    }
    for name, command in commands.items():
        (work / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (work / name).chmod(0o755)
    return {
        **os.environ,
        **{name.upper(): str(work / name) for name in commands},
        "CXX": str(work / "cc"),
        "LDSHARED": f"{work / 'cc'} -shared",
        "CFLAGS": f"-O2 -DNDEBUG -I{work / 'include'}",
        "LDFLAGS": f"-L{work / 'lib'}",
        "PKG_CONFIG_LIBDIR": str(work / "lib/pkgconfig"),
        "PKG_CONFIG_PATH": "",
        "TMPDIR": str(work),
        "SETUPTOOLS_EXT_SUFFIX": SUFFIX,
        "_PYTHON_HOST_PLATFORM": PLATFORM,
        # How autoconf is told that it builds for another machine.
        "host_alias": "wasm32-unknown-wasi",
    }


def unpack(source: Path, work: Path) -> Path:
    """Copies a folder or unpacks an archive, so that the build leaves nothing in what the operator named."""
    folder = Path(tempfile.mkdtemp(dir=work))
    if source.is_dir():
        return Path(shutil.copytree(source, folder / "source"))
    if not source.is_file():
        sys.exit(f"{source} does not exist. Download the source distribution, and name the file.")
    try:
        shutil.unpack_archive(source, folder)
    except shutil.ReadError:
        sys.exit(f"{source} is not a tar or zip archive.")
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a source distribution, or a folder, that builds with setuptools")
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder for the wheel")
    parser.add_argument(
        "--c-library",
        action="append",
        default=[],
        metavar="'SOURCE [OPTION]...'",
        help="a C library to build first and link in, with the options of its configure script",
    )
    parser.add_argument(
        "-C", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="a setting of the source's build"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary).resolve()
        environment = prepare(work)
        source = unpack(options.source, work)
        for library in options.c_library:
            name, *configuration = shlex.split(library)
            folder = unpack(Path(name), work)
            run(["sh", "configure", f"--prefix={work}", *configuration], folder, environment)
            run(["make", "install"], folder, environment)
        settings = [f"--config-settings={setting}" for setting in options.settings]
        pip: list[str | Path] = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir"]
        run([*pip, *settings, "--wheel-dir", options.output.resolve(), source], None, environment)


if __name__ == "__main__":
    if sys.argv[1:2] == [AS_COMPILER]:
        compile_or_link(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
    main()
