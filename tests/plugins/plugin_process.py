"""`rbnb plugin` in a process of its own."""

import subprocess
from pathlib import Path

from tests.processes import RBNB, environment, terminate

HANDLERS = Path(__file__).with_name("handlers.py")


class PluginProcess(subprocess.Popen):
    def __init__(self, server, *arguments, **options):
        super().__init__(
            [*RBNB, "plugin", *map(str, arguments)],
            env=environment(server.address),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **options,
        )

    def started(self):
        self.greeting = self.stdout.readline().strip()
        assert self.greeting, self.communicate()[1]
        return self

    def stop(self):
        """Stop the process, and return its exit status and its stderr."""
        terminate(self)
        said = self.communicate(timeout=60)[1]
        return self.returncode, said

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)
