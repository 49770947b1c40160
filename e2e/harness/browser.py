"""A real Chromium, and the dashboard for it to show."""

import asyncio
import os
import shutil
import sys
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from e2e.harness.waiting import TIMEOUT

# It is to reach nothing but our own servers.
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=TIMEOUT * 1000)


@asynccontextmanager
async def chromium():
    give_up = pytest.fail if os.environ.get("E2E_NEEDS_BROWSER") else pytest.skip
    program = shutil.which("chromium") or give_up("needs chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


@asynccontextmanager
async def tab(browser, **options):
    """A page in a profile of its own. It fails if a script does, or if the CSP blocks anything."""
    errors = []

    def note(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    async with await browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT * 1000)
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("console", note)
        yield await context.new_page()
    assert not errors


@asynccontextmanager
async def dashboard(*flags):
    """Run `kubefedctl dashboard`, and yield the address that it prints."""
    command = ("-m", "kubefed_py.cli.main", "dashboard", "--no-browser", *flags)
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    try:
        address = (await process.stdout.readline()).decode().strip()
        assert address, await process.stderr.read()
        yield address
    finally:
        if process.returncode is None:
            process.terminate()  # a job in the background of a shell ignores SIGINT
        _, errors = await process.communicate()
        print(errors.decode())
    assert b"Traceback" not in errors
