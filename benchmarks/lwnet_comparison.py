"""Time `retina-vessels segment` or `measure`, from files to files, beside a peer's command."""

import argparse
import itertools
import shlex
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness import COMMAND, measure_seconds, report_targets

# With start-up, and once started. The peer of `measure` is LWNet's artery/vein segmentation.
MIN_SPEED_RATIOS = {"segment": (15, 20), "measure": (5, 5)}


def time_directory(command: list[str], photographs: list[Path], count: int) -> float:
    """Return the seconds that `command` takes on a directory of `count` photographs."""
    with tempfile.TemporaryDirectory() as images, tempfile.TemporaryDirectory() as out:
        for index, source in enumerate(itertools.islice(itertools.cycle(photographs), count)):
            shutil.copy(source, Path(images, f"{index:04}_{source.name}"))
        arguments = [
            argument.replace("{images}", images).replace("{out}", out) for argument in command
        ]
        seconds = measure_seconds(
            partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)
        )
        if sum(path.is_file() for path in Path(out).rglob("*")) < count:
            raise SystemExit(f"{shlex.join(command)} wrote fewer files than there are photographs")
    return seconds


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+", help="repeated to fill the directory")
    parser.add_argument(
        "--peer",
        action="append",
        required=True,
        help="a command with {images} and {out} in it; the first is compared with the target",
    )
    parser.add_argument("--command", choices=MIN_SPEED_RATIOS, default="segment")
    parser.add_argument("--count", type=int, default=250)
    arguments = parser.parse_args()
    ours, count = [*COMMAND, arguments.command, "{images}", "--out", "{out}"], arguments.count
    times = []
    for command in (ours, *map(shlex.split, arguments.peer)):
        # The first run fills the caches.
        _, start, total_seconds = (
            time_directory(command, arguments.photographs, n) for n in (1, 1, count)
        )
        times.append((total_seconds, (total_seconds - start) / (count - 1)))
        print(
            f"{shlex.join(command)}\n  {total_seconds:.1f} s for {count}, "
            f"{total_seconds / times[0][0]:.1f}× ours; "
            f"once started {1000 * times[-1][1]:.0f} ms each, {times[-1][1] / times[0][1]:.1f}×"
        )
    ratios = [peer / own for own, peer in zip(times[0], times[1], strict=True)]
    report_targets(
        *(
            (f"{ratio:.1f}× the peer's speed {condition} (at least {target}×)", ratio >= target)
            for condition, ratio, target in zip(
                ("with start-up", "once started"),
                ratios,
                MIN_SPEED_RATIOS[arguments.command],
                strict=True,
            )
        )
    )


if __name__ == "__main__":
    main()
