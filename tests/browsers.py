"""Real browsers, driven by their own protocols: Chromium over a pipe, and Firefox over a port of 127.0.0.1.

Neither may look up a name or do any networking of its own.
"""

import base64
import itertools
import json
import os
import select
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

PATIENCE = 90  # seconds
KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}
# Resolves once every picture has loaded or failed, and the page has been painted.
SETTLED = """Promise.allSettled([...document.images].map(image => image.decode()))
  .then(() => new Promise(done => requestAnimationFrame(() => setTimeout(done))))"""
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-default-apps --disable-extensions --disable-breakpad --no-pings "
    "--no-proxy-server --hide-scrollbars --remote-debugging-pipe"
)
FIREFOX_SETTINGS = {
    "marionette.port": 0,  # any free one, which it writes into its profile
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "fission.autostart": False,  # fewer processes to start
    "dom.ipc.processPrelaunch.enabled": False,
}


def _stop(process):
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Chromium:
    """One tab. `errors` holds what the page that was opened last has thrown, or failed to load."""

    def __init__(self, program, profile):
        flags = [*CHROMIUM_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] * (os.getuid() == 0)
        # It reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.numbers, self.unread, self.session = itertools.count(1), b"", {}
        self.errors, self.is_loaded = [], False
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()  # which ends it
        _stop(self.process)
        self.process.stdout.close()

    def send(self, method, **parameters):
        number = next(self.numbers)
        message = {"id": number, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        event, about = message.get("method"), message.get("params")
        self.is_loaded |= event == "Page.loadEventFired"
        if event == "Runtime.exceptionThrown" or (event == "Log.entryAdded" and about["entry"]["level"] == "error"):
            self.errors.append(about)
        return message

    def open(self, path, fragment="", *, width=1200, height=800, dark=False, scripts=True):
        self.send("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.resize(width, height)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.send("Emulation.setEmulatedMedia", features=[scheme])
        self.errors = []
        # An address that differs only in its fragment would not load the page again.
        address = f"{Path(path).absolute().as_uri()}?{next(self.numbers)}{fragment}"
        self.leave(lambda: self.send("Page.navigate", url=address), settle=scripts)

    def leave(self, action, settle=True):
        """Do something that loads another page, and wait for that page."""
        self.is_loaded = False
        action()
        while not self.is_loaded:
            self._receive()
        if settle:
            self.run(SETTLED)

    def resize(self, width, height):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def run(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, value="each.innerText"):
        return self.run(f"[...document.querySelectorAll({json.dumps(selector)})].map(each => {value})")

    def click(self, selector, settle=True):
        """With the mouse, so it misses what is hidden or covered."""
        x, y = self.run(
            f"""{{ const target = document.querySelector({json.dumps(selector)});
            target.scrollIntoView({{block: "center"}});
            const box = target.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        if settle:
            self.run(SETTLED)

    def choose(self, selector, value):
        self.run(
            f"""{{ const control = document.querySelector({json.dumps(selector)}); control.value = {json.dumps(value)};
            for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind)) }}"""
        )

    def press(self, key):
        for kind in ("keyDown", "keyUp"):
            text = "\r" * (key == "Enter")
            self.send("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=KEYS[key], text=text)
        self.run(SETTLED)

    def cpu_seconds(self):
        """Of all the browser's processes so far."""
        tab, self.session = self.session, {}
        processes = self.send("SystemInfo.getProcessInfo")["processInfo"]
        self.session = tab
        return sum(each["cpuTime"] for each in processes)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot", optimizeForSpeed=True)["data"])


class Firefox:
    """Driven by Marionette, which listens on 127.0.0.1 only."""

    def __init__(self, program, profile):
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in FIREFOX_SETTINGS.items())
        (profile / "user.js").write_text("".join(lines))
        # System access lets a test read the browser's console.
        environment = os.environ | {"HOME": str(profile), "MOZ_REMOTE_ALLOW_SYSTEM_ACCESS": "1"}
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            self.socket = socket.create_connection(("127.0.0.1", self._port(profile)), PATIENCE)
            self.stream = self.socket.makefile("rb")
            self._receive()  # its greeting
            self.send("WebDriver:NewSession")
        except BaseException:
            self.process.kill()
            raise

    def _port(self, profile):
        file, deadline = profile / "MarionetteActivePort", time.monotonic() + PATIENCE
        while not (file.exists() and file.read_text().strip()):
            assert self.process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.1)
        return int(file.read_text())

    def close(self):
        self.stream.close()
        self.socket.close()
        self.process.terminate()
        _stop(self.process)

    def send(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self.socket.sendall(b"%d:%s" % (len(message), message))
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _receive(self):
        length = b""
        while (digit := self.stream.read(1)) != b":":
            assert digit, "Firefox has ended"
            length += digit
        return json.loads(self.stream.read(int(length)))

    def open(self, path):
        self.send("WebDriver:Navigate", url=Path(path).absolute().as_uri())
        self.run(SETTLED)

    def run(self, expression):
        return self.send("WebDriver:ExecuteScript", script=f"return {expression}", args=[])["value"]

    def errors(self):
        """All that the console holds about pages from files, including what their policy blocked."""
        self.send("Marionette:SetContext", value="chrome")
        messages = self.run(
            """Services.console.getMessageArray()
            .filter(each => each instanceof Ci.nsIScriptError && !(each.flags & (each.warningFlag | each.infoFlag)))
            .map(each => each.message)"""
        )
        self.send("Marionette:SetContext", value="content")
        return [message for message in messages if "file://" in message]


def started(kind, name, folders):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    return kind(program, folders.mktemp("profile"))
