"""Reading text files of numbers as people save them. Anything doubtful raises `BadFile`, naming the line."""

import math
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import webencodings


class BadFile(Exception):
    pass


class Line(NamedTuple):
    path: Path
    number: int
    text: str

    @property
    def is_comment(self):
        text = self.text.lstrip(' \t"')
        is_spreadsheet_error = re.match(r'(#N/A|#[A-Z/0]+[!?]|#{4,})"?\s*[,;\t]\s*"?-?\d', text)
        return text.startswith(("#", "%", "//")) and not is_spreadsheet_error

    @property
    def fields(self):
        """Split at spaces, tabs, commas, semicolons or bars. Beside other separators, 1,5 is one and a half."""
        text = re.split(r"\s#", self.text)[0].replace("\N{MINUS SIGN}", "-").strip()
        has_decimal_commas = re.search(r"\d,\d", text) and not re.search(r"\d\.\d", text)
        if has_decimal_commas and re.search(r'[;|]|\d\s+[-+]?\d|"', text):
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        fields = re.split(r"\s*[,;|]\s*|\s+", text.replace('"', "").strip())
        while fields and not fields[-1]:
            fields.pop()
        return fields[next((k for k, field in enumerate(fields) if field), 0) :]

    def error(self, problem):
        return BadFile(f"{self.path}, line {self.number}: {problem}")

    def numbers(self, fields, count=None):
        if count is not None and len(fields) != count:
            raise self.error(f"expected {count} numbers, found {len(fields)}")
        for field in fields:
            if not is_number(field):
                raise self.error(f"{field!r} is not a finite number")
        return [float(field) for field in fields]

    def identifiers(self, fields):
        """These stay exact, where a float would confuse the 64-bit ids that GTSAM writes."""
        self.numbers(fields)
        return [Decimal(field) for field in fields]

    def quaternion(self, values):
        if abs(math.hypot(*values) - 1) > 0.01:
            raise self.error(f"{values} is not a unit quaternion; are the columns in the right order?")
        return values


def is_number(field):
    try:
        return math.isfinite(float(field)) and "_" not in field
    except ValueError:
        return False


def read_lines(path):
    try:
        text, _ = webencodings.decode(Path(path).read_bytes(), "utf-8")
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from None
    return [Line(Path(path), number, line) for number, line in enumerate(text.rstrip("\x1a").splitlines(), 1)]


def data_lines(path):
    return [line for line in read_lines(path) if line.fields and not line.is_comment]


def save(figure, path):
    try:
        figure.savefig(path, dpi=120)
    except (OSError, ValueError) as error:
        raise BadFile(f"{path}: {error}") from None
    print(f"saved {path}")


def run(main):
    sys.stdout.reconfigure(line_buffering=True)  # so that progress shows through a pipe too
    try:
        main()
    except BadFile as error:
        sys.exit(f"error: {error}")
