"""What differs between the kernels."""

import json
import logging
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from refusal import Refusal

HERE = Path(__file__).parent
ALIASES = {"py": "python", "python3": "python", "js": "javascript", "ts": "typescript", "sh": "bash", "shell": "bash"}
# The server is root, and `jupyter kernelspec install --user` is run by the user.
USERS_KERNELS = "/home/user/.local/share/jupyter/kernels"
# Deno's kernel passes on only what the console prints.
DENO_AT_START = """
globalThis.require = (await import('node:module')).createRequire(Deno.cwd() + '/');
[process.stdout, process.stderr].forEach(stream => {
    const decoder = new TextDecoder();
    stream.write = (data, ...rest) => {
        Deno[Deno.internal].core.print(typeof data === 'string' ? data : decoder.decode(data, {stream: true}), stream === process.stderr);
        rest.filter(done => typeof done === 'function').forEach(done => queueMicrotask(() => done()));
        return true;
    };
});
"""


@dataclass(frozen=True)
class Language:
    name: str
    spec: KernelSpec
    # Code that gives a variable a value, or with None removes it.
    set_variable: Callable[[str, str | None], str] | None = None
    # Code that runs unseen: once the kernel is up, and before the first execution.
    at_start: str = ""
    at_first_use: str = ""
    # Unix sockets keep a kernel's five ports out of the workspace's list.
    transport: str = "tcp"
    # False where set_variable sets something other than the process's variables, so that it has to set them all.
    inherits_variables: bool = True
    # Makes one piece of code of several statements.
    join: Callable[[list[str]], str] = "\n".join
    change_directory: Callable[[str], str] | None = None


def python_variable(name: str, value: str | None) -> str:
    environ = "__import__('os').environ"
    return f"{environ}.pop({name!r}, None);" if value is None else f"{environ}[{name!r}] = {value!r}"


def python_directory(cwd: str) -> str:
    return f"__import__('os').chdir({cwd!r})"


def deno_variable(name: str, value: str | None) -> str:
    if value is None:
        return f"Deno.env.delete({json.dumps(name)});"
    return f"Deno.env.set({json.dumps(name)}, {json.dumps(value)});"


def bash_variable(name: str, value: str | None) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return ":"  # a shell has no way to name it
    return f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"


def r_variable(name: str, value: str | None) -> str:
    key = json.dumps(name, ensure_ascii=False)
    return f"Sys.unsetenv({key})" if value is None else f"Sys.setenv({key} = {json.dumps(value, ensure_ascii=False)})"


def java_string(text: str) -> str:
    """The kernel looks for its own % commands even in literals, and the compiler bounds their length."""
    pieces = [json.dumps(text[at : at + 10_000]).replace("%", "\\045") for at in range(0, len(text) or 1, 10_000)]
    return pieces[0] + "".join(f".concat({piece})" for piece in pieces[1:])


def java_variable(name: str, value: str | None) -> str:
    """Java cannot change its environment. Code that was written for E2B reads properties."""
    if value is None:
        return f"System.clearProperty({java_string(name)});"
    return f"System.setProperty({java_string(name)}, {java_string(value)});"


def python() -> Language:
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    # The extension's directory is on the path only while it loads, so that it hides none of the user's modules.
    at_start = f"""
__import__('sys').path.insert(0, {str(HERE)!r})
get_ipython().extension_manager.load_extension('sbx_display')
__import__('sys').path.remove({str(HERE)!r})
"""
    first_use = "__import__('sbx_display').reseed()"
    return Language("python", KernelSpec(argv=argv), python_variable, at_start, first_use, "ipc", change_directory=python_directory)


def deno(name: str) -> Language:
    argv = [str(Path(sys.executable).with_name("deno")), "jupyter", "--kernel", "--conn", "{connection_file}"]
    # It ignores the signal. An interrupt by message would end a loop, but keep any await from ever ending.
    spec = KernelSpec(argv=argv, env={"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1"})
    return Language(name, spec, deno_variable, DENO_AT_START, change_directory=lambda cwd: f"Deno.chdir({json.dumps(cwd)});")


def bash() -> Language:
    argv = [sys.executable, str(HERE / "sbx_bash.py"), "-f", "{connection_file}"]
    return Language("bash", KernelSpec(argv=argv), bash_variable, transport="ipc", change_directory=lambda cwd: f"cd {shlex.quote(cwd)}")


def installed() -> dict[str, KernelSpec]:
    """Gives the other Jupyter kernels by their names, and by their languages. One that is broken harms no other."""
    manager = KernelSpecManager()
    manager.kernel_dirs.insert(0, USERS_KERNELS)
    by_name = {}
    for name in sorted(manager.find_kernel_specs()):
        try:
            by_name[name] = manager.get_kernel_spec(name)
        except Exception as error:  # noqa: BLE001
            logging.getLogger(__name__).warning("the kernel %s cannot be used: %s", name, error)
    return {spec.language.lower(): spec for spec in reversed(by_name.values()) if spec.language} | by_name


def other(name: str, spec: KernelSpec) -> Language:
    language = spec.language.lower()
    if language == "java":
        # JShell compiles each statement by itself, which is slow, unless they are in a block.
        return Language(name, spec, java_variable, inherits_variables=False, join=lambda lines: "{" + " ".join(lines) + "}")
    return Language(name, spec, {"python": python_variable, "r": r_variable, "bash": bash_variable}.get(language))


def find(wanted: str | None) -> Language:
    """Gives a built-in language, or any other Jupyter kernel that is installed."""
    name = (wanted or "python").strip().lower()
    name = ALIASES.get(name, name)
    if name == "python":
        return python()
    if name == "bash":
        return bash()
    if name in ("javascript", "typescript"):
        return deno(name)
    specs = installed()
    if name in specs:
        return other(name, specs[name])
    if name in ("r", "java"):
        raise Refusal(400, f"there is no kernel for {name!r}: use the template code-interpreter-full")
    known = ", ".join(sorted({"python", "javascript", "typescript", "bash", *specs} - ALIASES.keys()))
    raise Refusal(400, f"there is no kernel for {name!r:.60}: use one of {known}, or install a Jupyter kernel for it")
