"""Installs one tool from conda-forge. Reads an order as JSON, and prints the outcome as JSON."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import rattler
from rattler.exceptions import SolverError


async def install(order):
    client = rattler.Client.default_client()
    gateway = rattler.Gateway(client=client)
    channels = [rattler.Channel(order["channel"])]
    platforms = [order["platform"], "noarch"]
    name, prefix = order["name"], Path(order["dir"])
    spec = rattler.MatchSpec(f"{name} {order['version']}")

    known = [record for subdir in await gateway.query(channels, platforms, [name], recursive=False) for record in subdir]
    if not any(spec.matches(record) for record in known):
        return {"others": sorted({str(record.version) for record in known})}

    # The tool is for another image than this one, and for any CPU.
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(part), rattler.Version(version), rattler.BuildString("0"))
        for part, version in {"__unix": "0", "__linux": "5.10", "__glibc": order["glibc"]}.items()
    ]
    extras = ["pip"] if name == "python" else []
    try:
        records = await rattler.solve(channels, [spec, *extras], gateway=gateway, platforms=platforms, virtual_packages=system)
    except SolverError as error:
        return {"conflict": str(error)}
    await rattler.install(records, prefix, client=client, execute_link_scripts=False, show_progress=False)

    programs = take_programs(prefix)
    chosen = next(record for record in records if record.name.normalized == name)
    own = programs[name].union(*(programs[extra] for extra in extras))
    if not own:  # it only stands for other packages
        own = own.union(*(programs.get(rattler.MatchSpec(needed).name.normalized, ()) for needed in chosen.depends))
    if order["links"]:
        link_programs(prefix, order["links"], own)
    else:
        for program in set().union(*programs.values()) - own:
            (prefix / "bin" / program).unlink(missing_ok=True)
    if name == "rust":
        offer_linker(prefix)
    if name == "go":
        use_usual_compilers(prefix, order["links"])
    return {"installed": str(chosen.version)}


def take_programs(prefix):
    """Gives each package's programs, and deletes the records, whose addresses may hold a mirror's password."""
    programs = {}
    for path in list((prefix / "conda-meta").glob("*.json")):
        record = json.loads(path.read_text())
        programs[record["name"]] = {Path(file).name for file in record["files"] if Path(file).parent == Path("bin")}
        path.unlink()
    return programs


def link_programs(prefix, links, programs):
    (prefix / links).mkdir()
    for program in programs:
        (prefix / links / program).symlink_to(f"../bin/{program}")


def offer_linker(prefix):
    """rustc links with cc, which conda-forge has only under a longer name."""
    for compiler in (prefix / "bin").glob("*-conda-linux-gnu-gcc"):
        if not os.path.lexists(prefix / "bin/cc"):
            (prefix / "bin/cc").symlink_to(compiler.name)
    # No linker reads these hundreds of megabytes.
    for locales in list(prefix.glob("*/sysroot/usr/*/locale")):
        shutil.rmtree(locales, ignore_errors=True)


def use_usual_compilers(prefix, links):
    """conda-forge's Go looks for that longer name too, and insists on cgo although it finds no compiler."""
    settings, defaults = prefix / "go/go.env", ""
    if settings.exists():
        replace(settings, settings.read_text() + "\nCC=gcc\nCXX=g++\n", 0o644)
    else:  # before Go 1.21
        defaults = 'export CC="${CC:-gcc}" CXX="${CXX:-g++}"\n'
    script = (
        '#!/bin/sh\n[ -n "${CGO_ENABLED-}${CC-}" ] || command -v gcc >/dev/null || export CGO_ENABLED=0\n'
        f'{defaults}exec {prefix}/bin/go "$@"\n'
    )
    replace(prefix / links / "go", script, 0o755)


def replace(path, text, mode):
    path.unlink()  # it may be a link
    path.write_text(text)
    path.chmod(mode)


def main():
    try:
        outcome = asyncio.run(install(json.load(sys.stdin)))
    except Exception as error:  # rattler's errors share no narrower class
        outcome = {"failure": str(error) or type(error).__name__}
    print(json.dumps(outcome), flush=True)
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)


main()
