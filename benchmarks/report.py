"""How the benchmarks report: a Markdown table, with times as ratios to stock."""

import statistics
from collections.abc import Iterable, Mapping, Sequence


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print("|---" * len(titles) + "|")


def ratio(times: Sequence[float], baseline: Sequence[float]) -> str:
    """The median of the rounds' ratios, and its quartiles."""
    ratios = [a / b for a, b in zip(times, baseline, strict=True)]
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def print_comparison(
    title: str, seconds: Mapping[str, Sequence[Sequence[float]]]
) -> None:
    """Each step has three lists of rounds: stock, the series, and stock again."""
    print_header(title, "stock ms", "series / stock", "stock / stock")
    for step, (stock, series, again) in seconds.items():
        milliseconds = f"{1000 * statistics.median(stock):.3f}"
        print_row([step, milliseconds, ratio(series, stock), ratio(again, stock)])
