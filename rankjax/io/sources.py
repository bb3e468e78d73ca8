"""From a file to a grid of cells, or to the text of a format that is no table."""

import io
import json
import re
import sys
import zipfile
import zlib
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rankjax.data.entries import as_frame
from rankjax.data.errors import InputError, Remedy, listing
from rankjax.data.limits import check_memory
from rankjax.io import delimited, workbook
from rankjax.io.formats import FORMATS
from rankjax.io.plan import Plan
from rankjax.io.table import Grid

#: The most memory that reading takes, for each byte of text and for each cell of a Parquet table.
_FOR_A_BYTE, _FOR_A_CELL = 12.5, 30
_WITH_PANDAS = "convert it with python -c \"import pandas; pandas.read_{}('FILE').to_csv('data.csv', index=False)\""
#: Formats that are not read: their suffixes, how they start, and what to say.
_OTHERS = (
    (".xls", b"\xd0\xcf\x11\xe0", "an old or password-protected Excel workbook; in Excel, save it as .xlsx or CSV"),
    (".sav .zsav", (b"$FL2", b"$FL3"), "an SPSS file; in SPSS, use File > Export > CSV Data"),
    (".dta", b"<stata_dta>", "a Stata file; in Stata, use export delimited, or " + _WITH_PANDAS.format("stata")),
    (".sas7bdat .xpt", (), "a SAS file; in SAS, use proc export, or " + _WITH_PANDAS.format("sas")),
    (".rda .rdata", b"RDX3\n", 'an R data file; in R, use write.csv(get(load("FILE")), "data.csv", na = "")'),
    (".rds", (), 'an R data file; in R, use write.csv(readRDS("FILE"), "data.csv", na = "")'),
    (".feather .arrow", b"ARROW1", "an Arrow file; " + _WITH_PANDAS.format("feather")),
    (".ods .numbers .xlsb", (), "a kind of spreadsheet that is not read; open it, and save it as .xlsx or CSV"),
    (".pdf", b"%PDF-", "a PDF document; ask its source for the table as CSV"),
    (".gz", b"\x1f\x8b", "compressed; unpack it, or pipe it in with gunzip -c FILE | rankjax fit -"),
)


class Text(NamedTuple):
    """A file in one of the `FORMATS`."""

    format: str
    text: str


def is_file(source: Any) -> bool:
    return isinstance(source, (str, PathLike)) or hasattr(source, "read")


def opened(source: Any, options: dict[str, Any], plan: Plan) -> Grid | Text:
    """The options that are used are removed."""
    if not is_file(source):
        plan.say("a data frame")
        return from_frame(as_frame(source))
    content, name = content_of(source), str(source) if isinstance(source, (str, PathLike)) else ""
    _refuse_other_formats(content, name)
    if content.startswith(b"PK\x03\x04"):
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if "[Content_Types].xml" in archive.namelist():
                    return workbook.grid(content, archive, options.pop("sheet", None), plan)
                content, name = _member(archive, options.pop("sheet", None), plan)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise InputError(f"this is not a readable .xlsx or .zip file ({error})") from error
    if content.startswith(b"PAR1"):
        plan.say("a Parquet table")
        return _from_parquet(content)
    text = decode(content, options.pop("encoding", None), plan)
    if not text or text.isspace():
        raise InputError("the file is empty")
    kind = options.pop("format", None) or ("text" if "delimiter" in options else _format_of(text[:10_000], name))
    if kind == "text":
        content = content if text.isascii() and len(text) == len(content) and b"\r" not in content else text.encode()
        del text
        return delimited.grid(content, options.pop("delimiter", None), plan)
    plan.say("JSON Lines" if kind == "json" else FORMATS[kind].DESCRIPTION, format=kind)
    return _from_json_lines(text) if kind == "json" else Text(kind, text)


def content_of(source: Any) -> bytes:
    if isinstance(source, str) and source == "-":
        source = sys.stdin.buffer
    if hasattr(source, "read"):
        parts: list[bytes] = []
        while part := source.read(2**24):
            parts.append(part.encode() if isinstance(part, str) else part)
            check_memory("reading this much input", _FOR_A_BYTE * sum(map(len, parts)))
        return b"".join(parts)
    try:
        check_memory("reading this file", _FOR_A_BYTE * Path(source).stat().st_size)
        return Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def decode(content: bytes, encoding: str | None, plan: Plan) -> str:
    from charset_normalizer import from_bytes

    if encoding is None:
        matches = from_bytes(
            content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False
        )
        # Names may be too odd for the library's scores, and other text is hardly ever valid UTF-8.
        match = next((each for each in matches if "utf_8" in each.could_be_from_charset), matches.best())
        if match is None or "\0" in (text := str(match)):
            raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252; name its encoding with --encoding")
        if match.encoding == "cp1252" and not text.isascii():
            plan.say("taken for Windows-1252 (if names look wrong, give --encoding)", encoding="cp1252")
    else:
        try:
            text = content.decode(encoding)
        except (LookupError, ValueError) as error:
            raise InputError(f"this is not text in the encoding {encoding!r} ({error})") from error
        plan.say(f"encoded as {encoding}", encoding=encoding)
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _refuse_other_formats(content: bytes, name: str) -> None:
    """A suffix counts only for what is neither text nor a workbook, since programs give those any suffix."""
    binary = b"\0" in content[:1000] and not content.startswith((b"\xff\xfe", b"\xfe\xff"))
    suffix = Path(name).suffix.lower() if binary and b"[Content_Types].xml" not in content[:1000] else "none"
    by_suffix = [words for suffixes, _, words in _OTHERS if suffix in suffixes.split()]
    by_start = [words for _, start, words in _OTHERS if content.startswith(start)]
    if found := by_suffix + by_start:
        raise InputError(f"this is {found[0].replace('FILE', name or 'FILE')}")


def _member(archive: zipfile.ZipFile, wanted: Any, plan: Plan) -> tuple[bytes, str]:
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(__MACOSX/|\.)", name)]
    if "description.npy" in names:
        raise InputError(
            "this is a saved fit or a checkpoint, not rankings; rankjax report and rankjax.load open a fit"
        )
    if not names or (wanted is None and len(names) > 1):
        remedies = (Remedy({"sheet": name}, "read this one") for name in names[:10])
        raise InputError(f"this zip holds {len(names):,} files", *remedies)
    name = names[0] if wanted is None else workbook.chosen(names, wanted)
    check_memory(f"reading {name!r}", _FOR_A_BYTE * archive.getinfo(name).file_size)
    plan.say(f"{name!r} in a zip", sheet=name)
    _refuse_other_formats(content := archive.read(name), name)
    if content.startswith(b"PK\x03\x04"):
        raise InputError(f"this zip holds {listing([name])}, which is packed too; unpack the zip, and read that")
    return content, name


def _format_of(start: str, name: str) -> str:
    for kind, module in FORMATS.items():
        if Path(name).suffix.lower() in module.SUFFIXES or module.looks_like(start):
            return kind
    return "json" if re.match(r'\s*(\{\s*"|\[\s*[\["\d{])', start) else "text"


def from_frame(frame: pd.DataFrame) -> Grid:
    """An index that holds labels becomes a column."""
    labelled = frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(allow_duplicates=True) if labelled else frame
    return Grid(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), named=True)


def _from_parquet(content: bytes) -> Grid:
    import pyarrow.parquet

    try:
        size = pyarrow.parquet.read_metadata(io.BytesIO(content))
        check_memory(f"a table of {size.num_rows:,} rows", _FOR_A_CELL * size.num_rows * size.num_columns)
        return from_frame(pd.read_parquet(io.BytesIO(content)))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"this Parquet file cannot be read ({error})") from error


def _from_json_lines(text: str) -> Grid:
    """One value on each line, or one array of them all."""
    records: dict[int, Any] = {}
    with suppress(ValueError, RecursionError):
        whole = json.loads(text)
        if isinstance(whole, list) and all(isinstance(value, (dict, list)) for value in whole):
            text = "\n".join(map(json.dumps, whole))
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                record = json.loads(line)
                records[number] = record if isinstance(record, dict) else {"order": record}
        except (ValueError, RecursionError) as error:
            cause = f"expected JSON Lines, with one whole value on each line ({error})"
            raise InputError(cause, row=number) from error
    return Grid(pd.DataFrame(list(records.values()), index=list(records), dtype=object), named=True)
