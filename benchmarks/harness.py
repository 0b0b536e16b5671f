"""What every benchmark needs: its options, a stopwatch, and a table in the docs to rewrite."""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, default=Path("data"), help="the data sets' folder")
    return options


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def processor() -> str:
    # Imported late: the peers' own environments use this module, and have no facefront.
    from llvmlite.binding import get_host_cpu_name

    from facefront.compute.simd import MANY_REGISTERS
    from facefront.compute.threads import effective_n_jobs

    vectors = "with" if MANY_REGISTERS else "without"
    name = get_host_cpu_name()
    article = "an" if name[0] in "aeiou" else "a"
    return f"{effective_n_jobs(None)} cores of {article} {name} processor, {vectors} AVX-512"


def write_table(
    page: str, name: str, header: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    """Print a table, and put it between `<!-- name -->` and `<!-- /name -->` in a page of docs/."""
    lines = [header, ["---"] * len(header), *rows]
    table = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    table += f"\n<!-- on {processor()} -->\n"
    print(table, flush=True)
    path = DOCS / page
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    marked = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    text, found = marked.subn(lambda _: f"{start}\n{table}{end}", path.read_text(encoding="utf-8"))
    if not found:
        raise ValueError(f"{path} has no {start} ... {end} to hold the table")
    path.write_text(with_machines(text), encoding="utf-8")


def with_machines(page: str) -> str:
    """The page, ending in one line that says where its benchmarks' tables were measured."""
    tables = defaultdict(list)
    for machine, name in re.findall(r"<!-- on (.*) -->\n<!-- /(.*) -->", page):
        tables[machine].append(name)
    places = [
        f"{machine} ({', '.join(names)})" if len(tables) > 1 else machine
        for machine, names in tables.items()
    ]
    body = re.sub(r"\n<sub>Measured on .*\n", "", page).rstrip()
    return f"{body}\n\n<sub>Measured on {'; and on '.join(places)}.</sub>\n"
