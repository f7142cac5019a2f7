"""Generates programs from seeds, runs them all at once, and prints what they observe.

Between its two `token` lines, the output is the same in every undisturbed run. Any difference in a job
that is checkpointed or floated is a fault in Afloat. The token shows that the job did not start over.
The source of a program stays in `seed-N/main.c`.
"""

import argparse
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

# A cache folder among the sources could not be sent to a job with them.
sys.dont_write_bytecode = True

from program import draw_program  # noqa: E402

SOURCES = Path(__file__).resolve().parent
GCC = ["gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{SOURCES}"]
# Far more than load and pauses can add to the 8 s that a program takes.
TIME_LIMIT_SECONDS = 120


def empty_folder(name: str) -> Path:
    folder = Path(name).resolve()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def compile_steps() -> list[Path]:
    folder = empty_folder("compiled-steps")
    subprocess.run([*GCC, "-c", *sorted(SOURCES.glob("*.c"))], cwd=folder, check=True)
    return sorted(folder.glob("*.o"))


def compile_program(seed: int, steps: list[Path], omitted: list[str]) -> Path:
    folder = empty_folder(f"seed-{seed}")
    (folder / "main.c").write_text(draw_program(seed, omitted))
    subprocess.run([*GCC, "-O0", "-o", "program", "main.c", *steps], cwd=folder, check=True)
    return folder


def await_end(process: subprocess.Popen[bytes], deadline: float) -> str:
    while process.poll() is None:
        if time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return "HUNG, and was killed"
        time.sleep(0.1)
    return f"ended with {process.returncode}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--omit",
        nargs="+",
        default=[],
        metavar="WORD",
        help="to narrow a fault down, leave out the steps with this name or argument, such as hold_lock or UDP",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    steps = compile_steps()
    folders = [compile_program(seed, steps, arguments.omit) for seed in seeds]

    token = f"token {secrets.token_hex(8)}"
    print(token)
    print("ready", flush=True)
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    processes = [subprocess.Popen(["./program"], cwd=folder, process_group=0) for folder in folders]
    ends = [await_end(process, deadline) for process in processes]

    for seed, folder, end in zip(seeds, folders, ends):
        print(f"seed {seed}")
        for log in sorted(folder.glob("lane-*.log")):
            print(log.read_text(errors="backslashreplace"), end="")
        print(end)
    print(token)
    return 0 if all(process.returncode == 0 for process in processes) else 1


if __name__ == "__main__":
    sys.exit(main())
