"""Running a program as a script does, and as a person at a terminal does."""

import fcntl
import json
import os
import pty
import re
import select
import shutil
import subprocess
import termios
from pathlib import Path

# Only a hang takes this long. The second is for builds, and for long work on the simulator.
TIMEOUT_S, LONG_TIMEOUT_S = 120, 1200


def call(program, *words, status=0, stdin=b"", env=None, timeout_s=TIMEOUT_S):
    """Checks the exit status, and returns the result with its output decoded but not translated."""
    result = subprocess.run(
        [program, *map(str, words)],
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=timeout_s,
        check=False,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    return result


def call_json(pawl, *words, **options):
    return json.loads(call(pawl, *words, "--json", **options).stdout)


def error_of(pawl, *words, status, **options):
    """The one error message of a call that must fail and print no result."""
    result = call(pawl, *words, status=status, **options)
    assert result.stdout == ""
    (message,) = re.findall(r"^pawl: error: (.*)$", result.stderr, re.MULTILINE)
    return message


def token_counts(stats):
    """(prompt, reply) from the text that --stats prints."""
    return tuple(map(int, re.search(r"(\d+) in the prompt, (\d+) in the reply", stats).groups()))


def edited_model(source, folder, file, **members):
    """A copy of a model's folder, with members of one JSON file replaced."""
    copy = shutil.copytree(source, folder / source.name)
    path = copy / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | members))
    return copy


class Terminal:
    """The program on a pseudo-terminal that controls it, so that Ctrl-C sends SIGINT."""

    def __init__(self, pawl, *words, env=None, columns=80):
        self.fd, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        settings = termios.tcgetattr(theirs)
        settings[1] &= ~termios.OPOST  # so that we read just the bytes that the program wrote
        settings[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, settings)
        self.process = subprocess.Popen(
            [pawl, *map(str, words)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )
        os.close(theirs)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def receive(self):
        """Waits for more output. False once the program has closed the terminal."""
        assert select.select([self.fd], [], [], TIMEOUT_S)[0], f"silence after {self.unread!r}"
        try:
            self.unread += os.read(self.fd, 65536)
        except OSError:
            return False
        return True

    def read_through(self, pattern):
        while not (match := re.search(pattern.encode(), self.unread, re.DOTALL)):
            assert self.receive(), f"no {pattern!r} in {self.unread!r}"
        text, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return text.decode(errors="replace")

    def finish(self, status=0):
        """The rest of the output, once the program has exited."""
        while self.receive():
            pass
        assert self.process.wait(TIMEOUT_S) == status, self.unread
        return self.unread.decode()


def make_as_built(build_dir: Path, *words: str) -> str:
    """Runs make on what is under test as it is, whatever flags it was built with."""
    compiler, *flags = (build_dir / "flags").read_text().split()
    sanitizers = " ".join(flag for flag in flags if flag.startswith("-fsanitize"))
    as_built = " ".join(f"--old-file={build_dir / name}" for name in ("pawl", "libpawl.a"))
    variables = [f"BUILD={build_dir}", f"CC={compiler}", f"CFLAGS={sanitizers}"]
    variables.append(f"CURL={int('-DPAWL_HAVE_CURL' in flags)}")
    command = ["make", *as_built.split(), *variables, f"MAKE=make {as_built}", *words]
    return call(*command, env={"MAKEFLAGS": ""}, timeout_s=LONG_TIMEOUT_S).stdout
