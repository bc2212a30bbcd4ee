"""Grades the gates in this folder, and rewrites the table of results in docs/real-gates.md.

Exits with 1 if a grade cannot be published, or with --check if it differs from the published one.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

GATES = Path(__file__).resolve().parent
TARGET = GATES.parent / "target"
PAGE = GATES.parent / "docs" / "real-gates.md"
RESULTS = "| Gate file | Library | Pass | Failing scenarios |"
FAILURES = "| Gate file | Scenarios | Standing | What happens |"
STANDINGS = ("Promises otherwise", "Documented", "Silent", "The wiring's")


class Refused(Exception):
    """There is no grade that can be published."""


@dataclass(frozen=True)
class Grade:
    passed: list[str]
    failed: list[str]


def gate_files() -> list[str]:
    """Every gate file, as `FOLDER/FILE.yaml`, with each folder's `gate.yaml` first."""
    paths = [path for path in GATES.glob("*/*.yaml") if path.name != "policy.yaml"]
    paths.sort(key=lambda path: (path.parent.name, path.name != "gate.yaml", path.name))
    return [path.relative_to(GATES).as_posix() for path in paths]


def select(names: list[str]) -> list[str]:
    files = gate_files()
    chosen = set() if names else set(files)
    for name in names:
        wanted = name.removeprefix("gates/").removesuffix(".yaml").rstrip("/")
        found = {file for file in files if f"{wanted}.yaml" == file or wanted == file.split("/")[0]}
        if not found:
            raise Refused(f"there is no gate {name}; there are: {', '.join(files)}")
        chosen |= found
    return [file for file in files if file in chosen]


def library(folder: Path) -> str:
    """The graded package and its pin: the first requirement, or the one that package.json names."""
    if (folder / "requirements.in").exists():
        package, version = (folder / "requirements.in").read_text().split()[0].split("==")
        return f"`{package.split('[')[0]}` {version}"
    if (folder / "package.json").exists():
        manifest = json.loads((folder / "package.json").read_text())
        package = manifest["config"]["graded"]
        return f"`{package}` {manifest['dependencies'][package]}"
    return "None"


def run(*command: str | Path, cwd: Path = GATES) -> None:
    try:
        subprocess.run(command, cwd=cwd, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refused(f"`{' '.join(map(str, command))}` failed: {error}") from error


def python_for(folder: Path) -> Path:
    """This Python, unless the folder's .python-version asks for a newer one."""
    pin = folder / ".python-version"
    version = pin.read_text().strip() if pin.exists() else "3"
    if tuple(map(int, version.split("."))) <= sys.version_info[:2]:
        return Path(sys.executable)
    found = shutil.which(f"python{version}")
    # A version manager's shim is on PATH even when it has nothing to run.
    if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
        return Path(found)
    prefix = TARGET / "gates" / f"python-{version}"
    if not (prefix / "bin" / "python").exists():
        if not shutil.which("micromamba"):
            raise Refused(f"{folder.name} needs python{version} or micromamba on PATH")
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"python={version}")
    return prefix / "bin" / "python"


def install(folder: Path) -> Path:
    """Installs the folder's pins, unless they are there. Returns where its commands are."""
    node = (folder / "package-lock.json").exists()
    pins = folder / ("package-lock.json" if node else "requirements.txt")
    home = folder / "node_modules" if node else TARGET / "gates" / folder.name
    if pins.exists():
        # A virtual environment holds its own path, so one that has been moved is stale too.
        digest = hashlib.sha256(bytes(home) + pins.read_bytes()).hexdigest()
        stamp = home / ".installed"
        if not stamp.exists() or stamp.read_text() != digest:
            print(f"Installing {folder.name}", file=sys.stderr)
            if node:
                run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
            else:
                run(python_for(folder), "-m", "venv", "--clear", home)
                run(home / "bin" / "pip", "install", "--quiet", "--no-deps", "-r", pins)
            stamp.write_text(digest)
    return home / (".bin" if node else "bin")


def grade(ctrlrun: Path, file: str) -> Grade:
    gate = GATES / file
    path = [install(gate.parent), os.environ["PATH"], TARGET / "ci-tools" / "valkey" / "bin"]
    env = {**os.environ, "PATH": os.pathsep.join(map(str, path))}
    command = [str(ctrlrun), "verify", "--gate", str(gate), "--json"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if not done.stdout:
        raise Refused(f"no report, and exit {done.returncode}:\n{done.stderr}")
    report = TARGET / "gates" / "reports" / Path(file).with_suffix(".json")
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text(done.stdout)
    rows = [row for each in json.loads(done.stdout)["guarantees"] for row in each["scenarios"]]
    errors = [f"\n  {row['id']}: {row['reason']}" for row in rows if row["status"] == "error"]
    if errors or done.returncode not in (0, 1):
        raise Refused(f"exit {done.returncode}; the report is {report}{''.join(errors)}")
    return Grade(
        passed=[row["id"] for row in rows if row["status"] == "pass"],
        failed=[row["id"] for row in rows if row["status"] == "fail"],
    )


def table(lines: list[str], header: str) -> slice:
    """Where the rows under this header are."""
    if header not in lines:
        raise Refused(f"{PAGE} has no table with the header {header}")
    start = end = lines.index(header) + 2
    while end < len(lines) and lines[end].startswith("|"):
        end += 1
    return slice(start, end)


def quoted(text: str) -> list[str]:
    return text.split("`")[1::2]


def check_explained(lines: list[str], file: str, failed: list[str]) -> None:
    """The page must give the standing of each failure, and must not explain one that is gone."""
    explained: set[str] = set()
    for row in lines[table(lines, FAILURES)]:
        files, scenarios, standing = (cell.strip() for cell in row.split("|")[1:4])
        if file in quoted(files):
            if standing not in STANDINGS:
                raise Refused(f"the standing {standing!r} is not one of {', '.join(STANDINGS)}")
            explained.update(quoted(scenarios))
    if missing := [scenario for scenario in failed if scenario not in explained]:
        raise Refused(f"fails {', '.join(missing)}, which {PAGE.name} does not explain")
    if stale := sorted(explained.difference(failed)):
        raise Refused(f"does not fail {', '.join(stale)}, which {PAGE.name} explains")


def result_row(file: str, result: Grade) -> str:
    cells = [
        f"[`{file}`](../gates/{file})",
        library((GATES / file).parent),
        f"{len(result.passed)} of {len(result.passed) + len(result.failed)}",
        ", ".join(f"`{scenario}`" for scenario in result.failed) or "None",
    ]
    return f"| {' | '.join(cells)} |"


def update(ctrlrun: Path, file: str, check: bool) -> Grade:
    """Grades one gate, and writes its row or compares it with the published one."""
    result = grade(ctrlrun, file)
    lines = PAGE.read_text().splitlines()
    check_explained(lines, file, result.failed)
    place = table(lines, RESULTS)
    rows = {quoted(row)[0]: row for row in lines[place]}
    row = result_row(file, result)
    if not check:
        rows[file] = row
        lines[place] = [rows[each] for each in gate_files() if each in rows]
        PAGE.write_text("\n".join(lines) + "\n")
    elif rows.get(file) != row:
        raise Refused(f"differs\n  published: {rows.get(file, 'nothing')}\n  now:       {row}")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ctrlrun",
        metavar="BINARY",
        default=TARGET / "release" / "ctrlrun",
        help="the grader (default: target/release/ctrlrun)",
    )
    parser.add_argument("--check", action="store_true", help="compare, and leave the page alone")
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help="a folder or a file: stdlib, stdlib/mended"
    )
    args = parser.parse_args()
    # Found now, because a gate's PATH may start with the Python package's `ctrlrun`.
    if not (binary := shutil.which(args.ctrlrun)):
        parser.error(f"there is no {args.ctrlrun}: run `cargo build --release`, or give --ctrlrun")
    try:
        files = select(args.names)
    except Refused as error:
        parser.error(str(error))

    status = 0
    for file in files:
        started = time.monotonic()
        try:
            result = update(Path(binary).absolute(), file, args.check)
        except Refused as error:
            print(f"error: {file}: {error}", file=sys.stderr)
            status = 1
        else:
            counts = f"{len(result.passed)} pass, {len(result.failed)} fail"
            print(f"{file}: {counts} ({time.monotonic() - started:.0f} s)", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
