"""Runs the commands in `job.json`, and writes what each did to `results.json`.

The same file runs under Linux's Python and under Windows's, so that one start of Wine serves many commands,
and their pipes and consoles are those that a Windows program would give them.
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

LARCH_RELAX = [sys.executable, "-m", "larch_relax"]


def with_pipes(arguments, stdin="", shell=False):
    command = arguments if shell else [*LARCH_RELAX, *arguments]
    done = subprocess.run(command, input=stdin.encode("latin-1"), capture_output=True, shell=shell)
    return done.returncode, done.stdout.decode("latin-1"), done.stderr.decode("latin-1")


def with_closed_pipe(arguments):
    with subprocess.Popen(
        [*LARCH_RELAX, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        errors = process.stderr.read().decode("latin-1")
    return process.returncode, "", errors


def in_console(arguments, code_page):
    """Gives the text on the screen as the output."""
    inner = [sys.executable, __file__, str(code_page), *arguments]
    done = subprocess.run(inner, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    return done.returncode, done.stdout.decode(), done.stderr.decode("latin-1")


def show_screen(code_page, *arguments):
    """Runs in a hidden console of its own."""
    import msvcrt

    kernel = ctypes.windll.kernel32
    assert kernel.SetConsoleOutputCP(int(code_page))
    screen = os.open("CONOUT$", os.O_RDWR)
    status = subprocess.call([*LARCH_RELAX, *arguments], stdout=screen, stderr=screen)
    text, count = ctypes.create_unicode_buffer(4000), ctypes.c_ulong()
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(screen))
    assert kernel.ReadConsoleOutputCharacterW(handle, text, len(text) - 1, 0, ctypes.byref(count))
    sys.stdout.buffer.write(" ".join(text.value.split()).encode())
    return status


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(show_screen(*sys.argv[1:]))
    steps = json.loads(Path("job.json").read_bytes())
    Path("results.json").write_text(json.dumps([globals()[step.pop("how")](**step) for step in steps]))
