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

# The kernel knows that a cell has ended by the prompt, which ~/.bashrc or a virtual environment would change.
# Options such as -e are meant for one script, and would end the shell at a later cell's failure.
SETTLE = "__sbx_settle() { local code=$?; set +eux; unset PROMPT_COMMAND; PS1=%s PS2=%s PROMPT_COMMAND=__sbx_settle; return $code; }"


class ShellEnded(Exception):
    pass


class Kernel(BashKernel):  # type: ignore[misc]
    def _start_bash(self) -> None:
        # Only the server knows the variables that a new shell needs, and can tell the next client of the loss.
        if hasattr(self, "bashwrapper"):
            raise ShellEnded
        super()._start_bash()
        self.bashwrapper.child.delaybeforesend = None
        settle = SETTLE % tuple(shlex.quote(self.unique_prompt + r"\[\]" + end) for end in ">+")
        self.bashwrapper.run_command(f"export TERM=dumb; unalias -a; unset HISTFILE; {settle}; __sbx_settle")

    def report_exit(self, shell: Any) -> None:
        self.process_output(shell.before)
        shell.close()
        if code := shell.exitstatus or (shell.signalstatus and 128 + shell.signalstatus):
            self.send_response(self.iopub_socket, "error", {"ename": "", "evalue": str(code), "traceback": []})
        self.send_response(self.iopub_socket, "sbx_shell_ended", {})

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
        done = threading.Event()
        with (
            tempfile.NamedTemporaryFile("w", prefix="cell-", encoding="utf-8", errors="replace") as cell,
            tempfile.NamedTemporaryFile("r", prefix="cell-", encoding="utf-8", errors="replace", newline="") as errors,
        ):
            cell.write(code + "\n")
            cell.flush()
            relay = threading.Thread(target=contextvars.copy_context().run, args=(self.relay, errors, done))
            relay.start()
            # The shell undoes a cell's `exec >file` only if the output was redirected for the cell.
            streams = f"</dev/null 2>>{shlex.quote(errors.name)} 200>&1 >&200 200>&-"
            try:
                return super().do_execute(f". {shlex.quote(cell.name)} {streams}; {{ __sbx_settle; }} 2>/dev/null", silent)
            except ShellEnded:
                self.report_exit(self.bashwrapper.child)
                return {"status": "ok", "execution_count": self.execution_count}
            finally:
                done.set()
                relay.join()


if __name__ == "__main__":
    IPKernelApp.launch_instance(kernel_class=Kernel)
