"""Headless Chromium, driven over its DevTools protocol."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import aiohttp

from berth.bus.errors import UnavailableError
from tests.support.servers import HOST, Process, free_port, get_json, program
from tests.support.stack import running, until

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server"
)
_KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowRight": 39}


class Chromium(Process):
    def __init__(self, folder):
        self.port = free_port()
        flags = [*_FLAGS.split(), f"--remote-debugging-port={self.port}", f"--user-data-dir={folder}/profile"]
        flags += [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start as root otherwise
        super().__init__([program("chromium"), *flags, "about:blank"], Path(folder) / "chromium.log")

    def ready(self):
        return get_json(f"http://{HOST}:{self.port}/json/version")

    def __exit__(self, *_):
        self.stop()  # so that it ends its own children

    @asynccontextmanager
    async def tab(self):
        root = f"http://{HOST}:{self.port}/json"
        async with aiohttp.ClientSession() as session:
            target = await (await session.put(f"{root}/new")).json()
            try:
                async with session.ws_connect(target["webSocketDebuggerUrl"], max_msg_size=0) as socket:
                    tab = Tab(socket)
                    async with running(tab.listen()):
                        await tab.call("Runtime.enable")
                        await tab.call("Log.enable")
                        await tab.resize(1400, 900)
                        yield tab
            finally:
                await session.get(f"{root}/close/{target['id']}")


class Tab:
    """`faults` collects uncaught exceptions, and what the content security policy refused."""

    def __init__(self, socket):
        self.faults = []
        self._socket, self._numbers, self._replies = socket, count(1), {}

    async def listen(self):
        async for frame in self._socket:
            message = frame.json()
            details = message.get("params", {})
            if "id" in message:
                self._replies.pop(message["id"]).set_result(message)
            elif "exceptionDetails" in details or details.get("entry", {}).get("source") == "security":
                self.faults.append(details)

    async def call(self, method, **params):
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        await self._socket.send_json({"id": number, "method": method, "params": params})
        message = await asyncio.wait_for(reply, 30)
        assert "error" not in message, message
        return message["result"]

    async def open(self, url):
        await self.call("Page.navigate", url=url)

    async def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **size)

    async def run(self, script):
        reply = await self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    async def text(self, selector):
        """As it is shown, with single spaces."""
        return " ".join((await self.run(f"{_element(selector)}?.innerText") or "").split())

    async def shows(self, selector, words):
        """Waits for these words in the element, and returns all its text."""

        async def probe():
            if words not in (text := await self.text(selector)):
                raise UnavailableError(f"{selector} shows {text!r}; faults: {self.faults}")
            return text

        return await until(probe, 20)

    async def focus(self, selector):
        await self.run(f"{_element(selector)}.focus()")

    async def write(self, selector, text):
        """Replaces the content of a field, as pasting does."""
        await self.run(f"{_element(selector)}.focus(); {_element(selector)}.select()")
        await self.call("Input.insertText", text=text)

    async def press(self, key, *, control=False):
        stroke = {"key": key, "windowsVirtualKeyCode": _KEYS[key], "modifiers": 2 * control}
        text = "\r" if key == "Enter" and not control else ""
        await self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **stroke)
        await self.call("Input.dispatchKeyEvent", type="keyUp", **stroke)


def _element(selector):
    return f"document.querySelector({json.dumps(selector)})"
