"""Voila with one kernel for all pages, so that a reload finds the dashboard as it was left.

Plain Voila starts a kernel for each page load, and means to end it when the page goes.
"""

import asyncio
import json
import threading
import webbrowser
from pathlib import Path
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from jupyter_server.utils import url_path_join
from tornado.web import RequestHandler
from voila.app import Voila


class OneKernel(AsyncMappingKernelManager):
    _starting = asyncio.Lock()

    async def start_kernel(self, **options: Any) -> str:  # type: ignore[override]
        async with self._starting:
            running = self.list_kernel_ids()
            return running[0] if running else await super().start_kernel(**options)


class _KeepKernel(RequestHandler):
    """Answers a page that asks, as it goes, for its kernel to be ended."""

    def post(self) -> None:
        self.set_status(204)


class Server(Voila):
    def init_settings(self) -> dict[str, Any]:
        self.voila_configuration.multi_kernel_manager_class = OneKernel
        return super().init_settings()

    def init_handlers(self) -> list[Any]:
        farewell = url_path_join(self.server_url, "/voila/api/shutdown/.*")
        return [(farewell, _KeepKernel), *super().init_handlers()]

    def launch_browser(self) -> None:
        """Through a private file, since other users can read a browser's command line."""
        address = f"{self.connection_url}?token={self.identity_provider.token}"
        page = Path(self.connection_dir) / "open.html"
        page.write_text(f"<script>location.replace({json.dumps(address)})</script>")
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()


if __name__ == "__main__":
    Server.launch_instance()
