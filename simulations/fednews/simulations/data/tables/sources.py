"""One file as a frame: CSV, a workbook, JSON or Parquet. Each row has its `line`."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.delimited import HEADER_ROWS, TextFile
from fednews.simulations.data.files import kind, open_bytes, open_text
from fednews.simulations.data.tables.names import Names, matching

MAX_ROWS = 200_000_000
MAX_COLUMNS = 5000
MAX_WHOLE_BYTES = 1_000_000_000  # of a workbook or a JSON array, which cannot be read in blocks
# A list in JSON becomes text that starts with LIST, with SEPARATOR between its items.
LIST = "\x00"
SEPARATOR = "\x1f"
WORKBOOKS = ("xlsx", "xls", "ods")
_LINE = "\0line"  # the column of line numbers, under a name that no key in JSON will have
_JSON_OPTIONS: Any = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None}


class Source(NamedTuple):
    """A file's rows. The column with the heading `header[i]` is called `str(i)` in the frame."""

    header: list[str]
    frame: pl.LazyFrame


def read_source(
    file: TextFile, names: Names, header: Sequence[str] = (), only_start: bool = False
) -> Source:
    """Read a file by its suffix. A text file's header is the row that has most of `names`.

    `header` has the columns of a format whose text has no header, or the only keys of JSON that
    are wanted. `only_start` is for a look at the header.
    """
    suffix = kind(file.path)
    if suffix == "parquet":
        return _parquet(file)
    if suffix in WORKBOOKS:
        return _below_header(file, iter([_workbook(file)]), names, usual_header=header)
    if suffix in ("jsonl", "ndjson", "json") or _first_character(file) == "{":
        is_array = _first_character(file) == "["
        blocks = iter([_json_array(file)]) if is_array else _json_lines(file, header)
        return _from_named(file, [*_first(blocks, only_start)])
    return _below_header(file, _first(file.fields(), only_start), names, usual_header=header)


def _json_lines(file: TextFile, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield blocks with a column of text for each key, or for each of `keys`, and _LINE."""
    for block in file.lines():
        objects = []
        for text in block["text"]:
            try:
                objects.append(json.loads(text, **_JSON_OPTIONS))
            except (ValueError, RecursionError):
                objects.append(None)
        yield _frame_of(file, block["line"].to_list(), objects, keys)


def _json_array(file: TextFile) -> pl.DataFrame:
    with open_text(file.path) as text:
        content = text.read(MAX_WHOLE_BYTES + 1)
    if len(content) > MAX_WHOLE_BYTES:
        raise InputError(f"{file.path} is over {MAX_WHOLE_BYTES:,} bytes; save it as JSON Lines")
    try:
        objects = json.loads(content, **_JSON_OPTIONS)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is not whole JSON: {error}") from error
    file.unit = "item"
    return _frame_of(file, list(range(1, len(objects) + 1)), objects)


def _frame_of(
    file: TextFile, lines: list[int], objects: list[Any], keys: Sequence[str] = ()
) -> pl.DataFrame:
    """Return a column for each key of the objects, and leave out what is no object.

    Values become text, since one line's number may be the next line's string.
    """
    rows: list[dict[str, Any]] = []
    broken = []
    for line, value in zip(lines, objects, strict=True):
        try:
            chosen = {key: value.get(key) for key in keys} if keys else value
            rows.append({_LINE: line, **dict(_flattened(chosen))})
        except (ValueError, AttributeError, RecursionError):
            broken.append(line)
    cause = "expected one JSON object of plain values"
    file.leave_out(pl.DataFrame({"line": broken}, {"line": pl.UInt32}), pl.col("line") > 0, cause)
    found = dict.fromkeys(chain(keys, *rows), pl.String)
    _limit_columns(file, len(found))
    return pl.DataFrame(rows, {**found, _LINE: pl.UInt32})


def _flattened(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield an object's values as text. A nested one is named by its path, like a.b."""
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{prefix}{key}.")
            continue
        if isinstance(item, list):
            item = LIST + SEPARATOR.join(each for each in item if isinstance(each, str))
        # Encoding fails if JSON has spelled half a character.
        name = (prefix + key).encode().decode()
        yield name, None if item is None else str(item).encode().decode()


def _from_named(file: TextFile, blocks: list[pl.DataFrame]) -> Source:
    """Join blocks whose columns have names, as those of JSON do."""
    if not blocks:
        raise InputError(f"{file.path} has no rows")
    rows = pl.concat(blocks, how="diagonal")
    _limit_columns(file, rows.width)
    if not len(rows):
        file.account.rows = file.account.count("bad")
        file.require_enough(kept=0)
    header = [name for name in rows.columns if name != _LINE]
    columns = {str(i): rows[name] for i, name in enumerate(header)}
    return Source(header, pl.LazyFrame({"line": rows[_LINE], **columns}))


def _parquet(file: TextFile) -> Source:
    path = file.path
    file.unit = "row"
    with open_bytes(path) as raw:
        is_plain = isinstance(path, Path) and path.suffix != ".gz"
        source = Path(str(path)) if is_plain else io.BytesIO(raw.read())
    try:
        frame = pl.scan_parquet(source, glob=False)
        if frame.select(pl.len()).collect().item() > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} rows")
        schema = frame.collect_schema()
        columns: dict[str, pl.Expr] = {}
        for i, (name, dtype) in enumerate(schema.items()):
            columns.update(_fields(name, pl.nth(i), dtype))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} is not a whole Parquet file") from error
    _limit_columns(file, len(columns))
    numbered = {str(i): column for i, column in enumerate(columns.values())}
    return Source(list(columns), frame.select(**numbered).with_row_index("line", 1))


def _fields(name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    """Yield a column, or each of its fields if it is a struct."""
    if not isinstance(dtype, pl.Struct):
        yield name, column
        return
    for field in dtype.fields:
        yield from _fields(f"{name}.{field.name}", column.struct.field(field.name), field.dtype)


def _workbook(file: TextFile) -> pl.DataFrame:
    """Return the first sheet, with `line` and `fields` as a text file has them."""
    file.unit = "row"
    with open_bytes(file.path) as raw:
        content = io.BytesIO(raw.read(MAX_WHOLE_BYTES))
    try:
        if zipfile.is_zipfile(content):
            size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
            if size > MAX_WHOLE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WHOLE_BYTES:,} bytes")
        options: Any = {"has_header": False, "infer_schema_length": 0, "drop_empty_rows": False}
        sheets = pl.read_excel(content.getvalue(), sheet_id=0, raise_if_empty=False, **options)
        (name, cells), *others = [(name, cells) for name, cells in sheets.items() if len(cells)]
    except Exception as error:  # the reader's errors share no base class
        cause, _, _ = str(error).partition("\n")
        raise InputError(
            f"{file.path} cannot be read as a workbook ({cause}); save it as CSV in UTF-8"
        ) from error
    if others:
        file.account.note(f"only its first sheet, {name!r}, was read")
    rows: pl.DataFrame = cells.select(fields=pl.concat_list(pl.all().cast(pl.String).fill_null("")))
    is_filled = pl.col("fields").list.join("").str.contains(r"\S")
    return rows.with_row_index("line", 1).filter(is_filled)


def _below_header(
    file: TextFile, blocks: Iterator[pl.DataFrame], names: Names, usual_header: Sequence[str]
) -> Source:
    """Find the header among the first rows, and cut the rows below it into its columns."""
    first = next(blocks, None)
    if first is None:
        file.require_enough(kept=0)
        raise InputError(f"{file.path} has no rows")
    line, header = _find_header(first, names, usual_header)
    width = len(header)
    _limit_columns(file, width)
    fields = pl.col("fields").list
    has_extra = fields.slice(width).list.join("").str.contains(r"\S")
    frames = []
    for block in chain([first.filter(pl.col("line") > line)], blocks):
        if _count_roles(header, names):  # or else the missing column is the cause to name
            block = block.with_columns(found=fields.len())
            cause = f"expected {width} fields, found {{found}}"
            block = file.leave_out(block, (pl.col("found") < width) | has_extra, cause)
        columns = {str(i): fields.get(i, null_on_oob=True) for i in range(width)}
        frames.append(block.select("line", **columns))
    rows = pl.concat(frames)
    if width > 1:
        is_header = (pl.col("0") == header[0]) & (pl.col(str(width - 1)) == header[-1])
        rows = file.leave_out(rows, is_header, "the header is repeated", "unneeded")
    return Source(header, rows.lazy())


def _find_header(
    block: pl.DataFrame, names: Names, usual_header: Sequence[str]
) -> tuple[int, list[str]]:
    """Return the header's line and its names. The line is 0 if `usual_header` stands in."""
    top = block.head(HEADER_ROWS)
    roles = [_count_roles(fields, names) for fields in top["fields"].to_list()]
    line, header = top.row(roles.index(max(roles)))
    if usual_header and not max(roles):
        line = 0
        header = usual_header
    header = [name.strip() for name in header]
    while header and not header[-1]:  # a spreadsheet may leave empty fields at the end
        header.pop()
    return line, header


def _count_roles(fields: list[str], names: Names) -> int:
    """Return how many roles would have a column, if these fields were the header."""
    return len([role for role in names if matching(fields, names[role])])


def _first(blocks: Iterator[pl.DataFrame], only_first: bool) -> Iterator[pl.DataFrame]:
    for block in blocks:
        yield block
        if only_first:
            return


def _first_character(file: TextFile) -> str:
    with open_text(file.path) as text:
        return text.read(1000).lstrip()[:1]


def _limit_columns(file: TextFile, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{file.path} has over {MAX_COLUMNS:,} columns")
