"""The parts of the manual that commands write. Each lies between a line `<!-- NAME -->` and a line `<!-- end -->`.

The part named `speed: CONTEST`, on any page, is a sentence about that contest.
"""

import re
from pathlib import Path

from .benchmarks.contests import CONTESTS
from .compare import duration

DOCS = Path(__file__).parent.parent / "docs"
UNMEASURED = "This has not been measured."
_END = "<!-- end -->"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def _part(page, text, name):
    """Where a part's content is. It cannot run on through another marker, or one missing end would erase prose."""
    spans = [m.span(1) for m in re.finditer(rf"^<!-- {re.escape(name)} -->\n((?:(?!<!--).)*){_END}", text, re.S | re.M)]
    if len(spans) != max(1, text.count(f"<!-- {name} -->")):
        raise ValueError(f"{page} needs a line <!-- {name} --> and then a line {_END}")
    return spans


def rewrite(page, parts):
    text = page.read_text(encoding="utf-8")
    for name, content in parts.items():
        for start, end in reversed(_part(page, text, name)):
            text = f"{text[:start]}\n{content}\n\n{text[end:]}"
    page.write_text(text, encoding="utf-8")


def contests_cited(folder=DOCS):
    """For each page with speed markers, the contests that they name."""
    cited = {}
    for page in sorted(folder.rglob("*.md")):
        text = page.read_text(encoding="utf-8")
        for name in re.findall(r"^[ \t]*<!--\s*speed:\s*(.*?)\s*-->", text, re.M):
            if name not in CONTESTS:
                raise ValueError(f"{page} asks for the speed of {name!r}, but no contest has that name")
            _part(page, text, f"speed: {name}")
            cited.setdefault(page, []).append(name)
    return cited


def measured(rows, contest):
    return [row for row in rows if row["contest"] == contest and "ratio" in row]


def strongest(rows):
    """The row in which we do worst against other code that does the same work, or None."""
    return max((row for row in rows if row["is_peer"] and "ratio" in row), key=lambda row: row["ratio"], default=None)


def factor(x):
    return f"{float(f'{x:.2g}'):g}"


def against(row):
    times = factor(max(row["ratio"], 1 / row["ratio"]))
    how = "about as fast as" if times == "1" else f"{times} times as {'fast' if row['ratio'] < 1 else 'slow'} as"
    return f"{how} {row['rival']} ({duration(row['theirs'])})"


def sentence(rows):
    *others, last = map(against, sorted(rows, key=lambda row: (not row["is_peer"], -row["ratio"])))
    return f"smallmat takes {duration(rows[0]['ours'])}, which is {', '.join(others)}{' and ' * bool(others)}{last}."


def write_speeds(rows, folder=DOCS):
    for page, names in contests_cited(folder).items():
        own = {name: measured(rows, name) for name in names}
        rewrite(page, {f"speed: {name}": sentence(x) if x else UNMEASURED for name, x in own.items()})
