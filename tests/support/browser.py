"""Drives a headless Chromium through its DevTools protocol, over a pair of pipes."""

import fcntl
import itertools
import json
import os
import select
import subprocess
from pathlib import Path
from typing import Any, Self

from serving import TIMEOUT_S, Json, wait_until

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    # The browser itself asks nothing of anyone, and can find no host by name.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (os.geteuid() == 0),  # Chromium has none for root
]
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9}


class Browser:
    """`with Browser(program, folder) as browser` runs it, with its profile and log in `folder`."""

    def __init__(self, program: str, folder: Path) -> None:
        self._command = [program, *FLAGS, f"--user-data-dir={folder}", "about:blank"]
        self._log = folder / "log"
        self._ids = itertools.count(1)
        self._unread = b""
        self.events: list[Json] = []

    def __enter__(self) -> Self:
        (commands, self._out), (self._in, answers) = os.pipe(), os.pipe()

        def place_pipes() -> None:
            high = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 5) for fd in (commands, answers)]
            for fd, place in zip(high, (3, 4), strict=True):
                os.dup2(fd, place)

        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command,
                stdout=log,
                stderr=log,
                close_fds=False,
                preexec_fn=place_pipes,  # noqa: PLW1509
            )
        os.close(commands)
        os.close(answers)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._out)  # at which it exits
        try:
            self._process.wait(TIMEOUT_S)
        finally:
            self._process.kill()
            os.close(self._in)

    def _receive(self) -> Json:
        while b"\0" not in self._unread:
            is_ready = select.select([self._in], [], [], TIMEOUT_S)[0]
            data = os.read(self._in, 1 << 20) if is_ready else b""
            assert data, f"Chromium does not answer:\n{self._log.read_text()}"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method: str, session: str | None = None, **params: object) -> Json:
        command = {"id": next(self._ids), "method": method, "params": params}
        with open(self._out, "wb", closefd=False) as out:
            out.write(json.dumps(command | ({"sessionId": session} if session else {})).encode())
            out.write(b"\0")
        while (message := self._receive()).get("id") != command["id"]:
            self.events.append(message)
        assert "error" not in message, (method, message)
        return message["result"]


class Tab:
    """A page, used as a person would: with real key presses and clicks."""

    def __init__(self, browser: Browser, url: str) -> None:
        self._browser = browser
        self._id = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self._id, flatten=True)
        self._session = attached["sessionId"]
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")
        self.resize(1100, 700)
        self.call("Page.navigate", url=url)
        self.wait_for("location.protocol == 'http:' && document.readyState == 'complete'")

    def close(self) -> None:
        self._browser.call("Target.closeTarget", targetId=self._id)

    def call(self, method: str, **params: object) -> Json:
        return self._browser.call(method, self._session, **params)

    def events(self, method: str) -> list[Json]:
        self.value("0")  # reads whatever has been sent so far
        ours = [e for e in self._browser.events if e.get("sessionId") == self._session]
        return [event["params"] for event in ours if event["method"] == method]

    def value(self, expression: str) -> Any:
        """Of JavaScript, in which $ and $$ are those of the browser's console."""
        answer = self.call(
            "Runtime.evaluate",
            expression=expression,
            returnByValue=True,
            includeCommandLineAPI=True,
        )
        assert "exceptionDetails" not in answer, answer["result"]
        return answer["result"].get("value")

    def wait_for(self, expression: str) -> None:
        wait_until(lambda: self.value(f"Boolean({expression})"), expression)

    def texts(self, selector: str) -> list[str]:
        """Of the elements that can be seen."""
        return self.value(
            f"$$({selector!r}).filter(e => e.checkVisibility()).map(e => e.textContent)"
        )

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def press(self, key: str, shift: bool = False) -> None:
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key], "modifiers": 8 * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def click(self, selector: str) -> None:
        self.value(f"$({selector!r}).scrollIntoView({{block: 'nearest'}})")
        box = self.value(f"$({selector!r}).getBoundingClientRect().toJSON()")
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme: str) -> None:
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
