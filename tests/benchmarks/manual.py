"""Writing a benchmark's figures into the manual.

docs/performance.md has a pair of comments for each benchmark, and its tables go between them. The
README quotes a figure as a link whose title is "benchmark | row | column".
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
QUOTE = re.compile(r'\[[^\]]*\](\(docs/performance\.md\S* "(\w+) \| ([^"]+) \| ([^"]+)"\))')


def tables(figures):
    """Markdown tables. Rows share one if the columns of either include the other's."""
    rows = {}
    for each in figures:
        cells = rows.setdefault(each.row, {})
        if cells.setdefault(each.column, each) is not each:
            raise ValueError(f"two figures are named {each.row!r}, {each.column!r}")
    groups = []
    for row, cells in rows.items():
        for columns, members in groups:
            if columns.keys() <= cells.keys() or cells.keys() <= columns.keys():
                columns.update(cells)
                members[row] = cells
                break
        else:
            groups.append((dict(cells), {row: cells}))
    return "\n\n".join(_table(list(columns), members) for columns, members in groups)


def _table(columns, rows):
    """A target stands in the heading if its whole column has it, and else ends its row."""
    whole = {each: _shared_target(each, rows) for each in columns}
    headings = [f"{each} ({whole[each]})" if whole[each] else each for each in columns]
    lines = [["", *headings, "Target"], ["---"] * (len(columns) + 2)]
    for row, cells in rows.items():
        ordered = [cells.get(each) for each in columns]
        targets = [each.target or "–" for each in ordered if each and not whole[each.column]]
        target = " / ".join(targets if len(set(targets)) > 1 else targets[:1])
        lines.append([row, *map(_cell, ordered), "" if target == "–" else target])
    if not any(line[-1] for line in lines[2:]):
        lines = [line[:-1] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _shared_target(column, rows):
    targets = [cells[column].target for cells in rows.values() if column in cells]
    return targets[0] if len(targets) > 2 and len(set(targets)) == 1 else ""


def _cell(figure):
    return "" if figure is None else figure.text if figure.is_met else f"**{figure.text}**"


def with_tables(page, name, figures, machine):
    opening = f"<!-- {name} -->\n"
    before, found, rest = page.partition(opening)
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    if not (found and closing):
        raise ValueError(f"{PAGE.name} has no place for {name}")
    return f"{before}{opening}{tables(figures)}\n\n*On {machine}.*\n{closing}{after}"


def with_quotes(readme, name, figures):
    known = {(each.row, each.column): each for each in figures}

    def quote(found):
        return f"[{known[found[3], found[4]].text}]{found[1]}" if found[2] == name else found[0]

    return QUOTE.sub(quote, readme)


def write(name, figures, machine):
    page = with_tables(PAGE.read_text(encoding="utf-8"), name, figures, machine)
    readme = with_quotes(README.read_text(encoding="utf-8"), name, figures)
    PAGE.write_text(page, encoding="utf-8")
    README.write_text(readme, encoding="utf-8")
