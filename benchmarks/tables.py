"""Prints results as Markdown tables, ready for docs/performance.md."""

from benchmarks.bench import OURS


def print_table(title, header, rows):
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n## {title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def ratio(ours, theirs, measure="seconds"):
    """None where either side failed."""
    return getattr(ours, measure) / getattr(theirs, measure) if ours and theirs else None


def show_ratio(value):
    return "-" if value is None else f"{value:.2f}"


def show_cost(cost):
    return f"{cost.seconds:.3f} s, {cost.megabytes:.0f} MB" if cost else "fails"


def print_costs(title, jobs, contenders):
    """One row a job, with our time and memory as a ratio of each other contender's."""

    def cell(costs, name):
        if name == OURS or name not in costs:
            return show_cost(costs.get(name))
        ratios = (show_ratio(ratio(costs.get(OURS), costs[name], each)) for each in ("seconds", "megabytes"))
        return f"{show_cost(costs[name])} ({', '.join(ratios)})"

    rows = [[job, *(cell(costs, name) for name in contenders)] for job, costs in jobs.items()]
    print_table(f"{title} (in brackets: our time and memory over theirs)", ["Job", *contenders], rows)
