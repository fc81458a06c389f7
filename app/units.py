"""Figures as people read them: three digits, and a unit that suits their size."""

from collections.abc import Iterable, Sequence
from html import escape


def digits(value: float) -> str:
    for decimals, least in enumerate((99.95, 9.995, 0.9995)):
        if abs(value) >= least:
            return f"{value:,.{decimals}f}"
    return f"{value:.3f}"


def milliseconds(value: float) -> str:
    return f"{digits(value)} ms"


def macs(count: float) -> str:
    return _scaled(count, ("MAC", "kMAC", "MMAC", "GMAC", "TMAC"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def percent(share: float) -> str:
    """A tiny share stays apart from none, and nearly all from all."""
    if 0 < share < 0.001:
        return f"{100 * share:.2g}%"
    if share >= 10:
        return f"{share:,.0%}"
    return "99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def tail(name: str, letters: int) -> str:
    """A long name's end, which is what tells it from its neighbours."""
    return name if len(name) <= letters else "…" + name[1 - letters :]


def tip(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    """A tooltip of named figures. All of it is shown as text, never as markup."""
    cells = "".join(
        f"<tr><td>{escape(name)}&nbsp;&nbsp;</td><td>{escape(value)}</td></tr>"
        for name, value in rows
        if value
    )
    return f"<qt><b>{escape(tail(heading, 140))}</b><table style='white-space:pre'>{cells}</table>"


def _scaled(count: float, names: Sequence[str]) -> str:
    if count < 1000:
        return f"{count:.0f} {names[0]}"
    power = 1
    while count >= 999.5 * 1000**power and power < len(names) - 1:
        power += 1
    return f"{digits(count / 1000**power)} {names[power]}"
