"""A real headless Chromium, driven through its DevTools pipe. It can reach no host."""

import base64
import json
import os
import select
import tempfile
from pathlib import Path

from harness import Job, require_program, wait_until

FLAGS = [
    *"--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run".split(),
    *"--disable-background-networking --disable-component-update --disable-sync".split(),
    *"--no-proxy-server --password-store=basic --remote-debugging-pipe".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __enter__(self):
        require_program("chromium")
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        (its_input, self._input), (self._output, its_output) = os.pipe(), os.pipe()
        # Chromium wants the pipes as descriptors 3 and 4.
        script = f'exec "$@" 3</dev/fd/{its_input} 4>/dev/fd/{its_output}'
        command = ["chromium", *FLAGS, f"--user-data-dir={self._profile.name}"]
        self._job = Job("bash", "-c", script, "-", *command, pass_fds=(its_input, its_output))
        os.close(its_input)
        os.close(its_output)
        self._unread, self._calls, self._session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        self._job.__exit__()
        os.close(self._input)
        os.close(self._output)
        self._profile.cleanup()

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._output], [], [], 120)[0]
            chunk = os.read(self._output, 1 << 20) if ready else b""
            assert chunk, f"Chromium does not answer\n{self._job.so_far().err}"
            self._unread += chunk
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        os.write(self._input, json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, file, width=1280, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        self.events.clear()
        self.call("Page.navigate", url=Path(file).resolve().as_uri())
        wait_until(lambda: self.evaluate("true") and self._seen("Page.loadEventFired"))
        self.settle()

    def settle(self):
        """Lets the page draw, and checks that it has raised no error and fetched nothing."""
        self.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")
        assert not self._seen("Runtime.exceptionThrown")
        assert not self._seen("Log.entryAdded")
        urls = [sent["request"]["url"] for sent in self._seen("Network.requestWillBeSent")]
        assert len([url for url in urls if not url.startswith("data:")]) == 1

    def each(self, selector, expression="node.textContent"):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => {expression})")

    def rows(self, selector):
        """A table's rows, each by the headings of its columns."""
        heads, *rows = self.each(f"{selector} tr", "[...node.cells].map(c => c.textContent)")
        return [dict(zip(heads, row, strict=True)) for row in rows]

    def mouse(self, selector, *actions, across=0.5):
        """Moves over the first such element, then does `actions`: "Pressed" or "Released"."""
        box = self.evaluate(
            f"{{ const node = document.querySelector({json.dumps(selector)});"
            "node.scrollIntoView({block: 'nearest'}); node.getBoundingClientRect().toJSON() }"
        )
        at = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **at)
        for action in actions:
            button = {"button": "left", "clickCount": 1}
            self.call("Input.dispatchMouseEvent", type=f"mouse{action}", **at, **button)
        self.settle()

    def click(self, selector):
        self.mouse(selector, "Pressed", "Released")

    def screenshot(self, file):
        Path(file).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
