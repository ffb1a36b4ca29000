"""Driving one headless Chromium through its DevTools pipe."""

import base64
import json
import os
import select
import subprocess
from contextlib import contextmanager

from tests.tools import need

FLAGS = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--remote-debugging-pipe"]
FLAGS += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
PATIENCE = 120


class Browser:
    def __init__(self, process):
        self.process, self.unread, self.events, self.session = process, b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the browser does not answer"
            piece = os.read(self.process.stdout.fileno(), 1 << 20)
            assert piece, "the browser has ended"
            self.unread += piece
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        self.events.append(message)
        return message

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            pass
        assert "error" not in message, message
        return message["result"]

    def wait_for(self, *events):
        while not any(message.get("method") in events for message in self.events):
            self.receive()

    def evaluate(self, script):
        """Fails if the script, or the page's own since the last time, has thrown."""
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        events, self.events = self.events, []
        thrown = [event["params"] for event in events if event.get("method") == "Runtime.exceptionThrown"]
        assert not thrown, thrown
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def resize(self, width, height=900):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def open(self, url):
        self.events.clear()
        is_new_document = "loaderId" in self.call("Page.navigate", url=url)
        if is_new_document:
            self.wait_for("Page.loadEventFired")
        self.settle()

    def back(self):
        history = self.call("Page.getNavigationHistory")
        self.events.clear()
        self.call(
            "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"]
        )
        self.wait_for("Page.frameStoppedLoading", "Page.navigatedWithinDocument")
        self.settle()

    def reload(self):
        self.events.clear()
        self.call("Page.reload")
        self.wait_for("Page.loadEventFired")

    def settle(self):
        """Lets the page handle the events that are queued."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextmanager
def browser(profile):
    # Chromium takes its commands on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", need("chromium"), *FLAGS]
    with subprocess.Popen(
        [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
