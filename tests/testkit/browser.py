"""Drives headless Chromium over its DevTools pipe, so that no port is opened."""

import json
import os
import subprocess
from contextlib import contextmanager

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    "--disable-features=BackForwardCache",  # so that Back loads the page anew, the harder case
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Tab:
    def __init__(self, process):
        self.process, self.events, self._unread, self._session = process, [], b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        return self._until(lambda message: "id" in message)["result"]

    def open(self, path, width=1200):
        self.events.clear()
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )
        self.call("Page.navigate", url=path.as_uri())
        if not self.seen("Page.loadEventFired"):
            self._until(lambda message: message.get("method") == "Page.loadEventFired")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.value(
            f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
            ".map(e => e.textContent.trim())"
        )

    def press(self, key, code):
        for event in ("keyDown", "keyUp"):
            text = "\r" if key == "Enter" else ""
            self.call("Input.dispatchKeyEvent", type=event, key=key, windowsVirtualKeyCode=code, text=text)

    def back(self):
        history = self.call("Page.getNavigationHistory")
        self.events.clear()
        self.call(
            "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"]
        )
        if not self.seen("Page.loadEventFired"):
            self._until(lambda message: message.get("method") == "Page.loadEventFired")

    def click(self, selector):
        x, y = self.value(
            f"(e => (e.scrollIntoView({{block: 'center'}}), (r => [r.x + r.width / 2, r.y + r.height / 2])"
            f"(e.getClientRects()[0])))(document.querySelector({selector!r}))"
        )
        for event in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=event, x=x, y=y, button="left", clickCount=1)

    def visible(self, selector):
        return self.value(
            f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility()).length"
        )

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def _until(self, is_wanted):
        while True:
            while b"\0" not in self._unread:
                chunk = self.process.stdout.read(1 << 16)
                assert chunk, "Chromium has ended"
                self._unread += chunk
            text, self._unread = self._unread.split(b"\0", 1)
            message = json.loads(text)
            if "method" in message:
                self.events.append(message)
            if is_wanted(message):
                return message


@contextmanager
def chromium(profile):
    # Chromium reads descriptor 3 and writes 4.
    launch = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", f"--user-data-dir={profile}"]
    with subprocess.Popen(
        [*launch, *FLAGS], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
