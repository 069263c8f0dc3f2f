"""bash_kernel, changed to run each cell as a file and to keep its errors apart.

The kernel types a cell into a terminal line by line. A program that reads its input
would eat the next lines there, a tab would ask for completion, and an open quote would hang.
"""

import contextvars
import shlex
import tempfile
import threading
from typing import IO, Any

from bash_kernel.kernel import BashKernel  # type: ignore[import-untyped]
from ipykernel.kernelapp import IPKernelApp


class Kernel(BashKernel):  # type: ignore[misc]
    exited = False

    def _start_bash(self) -> None:
        if hasattr(self, "bashwrapper"):
            self.exited = True
            self.report_exit(self.bashwrapper.child)
        super()._start_bash()
        self.bashwrapper.child.delaybeforesend = None
        self.bashwrapper.run_command("export TERM=dumb; unalias -a; unset HISTFILE")

    def report_exit(self, shell: Any) -> None:
        shell.close()
        if code := shell.exitstatus or (shell.signalstatus and 128 + shell.signalstatus):
            self.send_response(self.iopub_socket, "error", {"ename": "", "evalue": str(code), "traceback": []})

    def process_output(self, output: str) -> None:
        super().process_output(output.removesuffix("Restarting Bash") if self.exited else output)

    def relay(self, errors: IO[str], done: threading.Event) -> None:
        while True:
            last = done.wait(0.05)
            while text := errors.read(1 << 16):
                self.send_response(self.iopub_socket, "stream", {"name": "stderr", "text": text})
            if last:
                return

    def do_execute(
        self, code: str, silent: bool, store_history: bool = True, user_expressions: Any = None, allow_stdin: bool = False
    ) -> Any:
        self.exited, done = False, threading.Event()
        with (
            tempfile.NamedTemporaryFile("w", prefix="cell-", encoding="utf-8", errors="replace") as cell,
            tempfile.NamedTemporaryFile("r", prefix="cell-", encoding="utf-8", errors="replace", newline="") as errors,
        ):
            cell.write(code + "\n")
            cell.flush()
            relay = threading.Thread(target=contextvars.copy_context().run, args=(self.relay, errors, done))
            relay.start()
            try:
                return super().do_execute(f". {shlex.quote(cell.name)} </dev/null 2>>{shlex.quote(errors.name)}", silent)
            finally:
                done.set()
                relay.join()


if __name__ == "__main__":
    IPKernelApp.launch_instance(kernel_class=Kernel)
