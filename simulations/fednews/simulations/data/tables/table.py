"""A table in one or more files, whose columns are taken by their role."""

from collections.abc import Mapping, Sequence

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.account import LeftOut, listed
from fednews.simulations.data.delimited import MAX_LEFT_OUT, TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import NONE
from fednews.simulations.data.tables.names import Names, matching, plain
from fednews.simulations.data.tables.sources import LIST, SEPARATOR, Source, read_source

SAMPLE_ROWS = 1000


class Table:
    """A table that is read from one or more files, with an account of what was used.

    `names` has what each role's column is usually called, and `own` what the user calls it.
    """

    def __init__(
        self,
        paths: Sequence[Place],
        names: Names,
        own: Mapping[str, str] | None = None,
        max_left_out: float = MAX_LEFT_OUT,
        header: Sequence[str] = (),
    ) -> None:
        self._own = {role: name for role, name in (own or {}).items() if role in names}
        self._names = {**names, **{role: [name] for role, name in self._own.items()}}
        self.file = TextFile(paths[0], max_left_out)
        first = read_source(self.file, self._names, header)
        self.header = first.header
        self._frame = first.frame
        if len(paths) > 1:
            self._append(paths[1:], header)
        account = self.file.account
        account.rows = self._collect(pl.len()).item()
        account.rows += sum(each.rows for each in account.left_out.values())
        account.unused_columns = [name for name in self.header if name]

    def is_named(self, role: str) -> bool:
        """Whether the user has said which column has this role, or that none has."""
        return role in self._own

    def candidates(self, role: str) -> list[str]:
        """Return the columns that may have this role, the likeliest first."""
        found = matching(self.header, self._names[role])
        if role in self._own and not found and self._own[role].lower() != NONE:
            raise self.missing(role)
        return found

    def find(self, role: str) -> str | None:
        """Return the likeliest column for a role, if there is any."""
        return next(iter(self.candidates(role)), None)

    def require(self, role: str) -> str:
        """Return the likeliest column for a role that the table must have."""
        if (column := self.find(role)) is None:
            raise self.missing(role)
        return column

    def missing(self, role: str) -> InputError:
        """Return the error for a role that no column has."""
        return InputError(
            f"{self.file.path} has no column for {role}: call it "
            f"{' or '.join(self._names[role][:3])}, or set columns, like {role}=NAME. "
            f"Its columns are {listed([name[:40] for name in self.header], most=20)}"
        )

    def dtype(self, column: str) -> pl.DataType:
        """Return a column's type. Only Parquet has any but text."""
        return self._frame.collect_schema()[str(self.header.index(column))]

    def is_plain(self, column: str) -> bool:
        """Whether a column's type is neither nested nor bytes."""
        dtype = self.dtype(column)
        return not dtype.is_nested() and dtype != pl.Binary

    def lines(self) -> pl.Series:
        """Return the line of each row that `values` has."""
        return self._collect("line").to_series()

    def values(self, column: str) -> pl.Series:
        """Return a column as it is, without counting it as used."""
        return self._collect(self._column(column)).to_series()

    def sample(self, column: str) -> pl.DataFrame:
        """Return `line` and `value` for some of a column's filled cells, from all over it."""
        rows = self._collect("line", value=self._column(column)).drop_nulls()
        return rows.gather_every(len(rows) // SAMPLE_ROWS + 1)

    def take(self, columns: Mapping[str, str | None], lists: Sequence[str] = ()) -> pl.DataFrame:
        """Return `line` and the columns under their roles' names, and count them as used.

        Only the roles in `lists` may have several values in a cell.
        """
        chosen = {role: column for role, column in columns.items() if column is not None}
        for role, column in chosen.items():
            dtype = self.dtype(column)
            if dtype.is_nested() and (role not in lists or not _is_flat_list(dtype)):
                raise InputError(
                    f"{self.file.path}: the column {column!r} has the type {dtype}, but the "
                    f"{role} must be one value in each row"
                )
        rows = self._collect("line", **{role: self._column(c) for role, c in chosen.items()})
        for role in chosen:
            if rows[role].dtype == pl.Binary:
                rows = rows.with_columns(_as_text(rows[role]))
            elif rows[role].dtype == pl.String and role not in lists:
                cause = f"expected plain values, and the {role} is a list"
                rows = self.file.leave_out(rows, pl.col(role).str.starts_with(LIST), cause)
        self.count_as_used(chosen)
        return rows

    def count_as_used(self, columns: Mapping[str, str]) -> None:
        """Say in the account which role these columns have."""
        account = self.file.account
        account.columns |= columns
        for column in columns.values():
            if column in account.unused_columns:
                account.unused_columns.remove(column)

    def _column(self, name: str) -> pl.Expr:
        return pl.col(str(self.header.index(name)))

    def _collect(self, *columns: str | pl.Expr, **named: pl.Expr) -> pl.DataFrame:
        try:
            return self._frame.select(*columns, **named).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause, _, _ = str(error).partition("\n")
            raise InputError(f"{self.file.path} cannot be read: {cause}") from error

    def _append(self, paths: Sequence[Place], header: Sequence[str]) -> None:
        """Add more files' rows. They may order their columns otherwise."""
        file = self.file
        frames = [self._frame]
        file.unended_line = None
        lines = _last_line(self._frame)
        for path in paths:
            part = TextFile(path, file.max_left_out)
            source = read_source(part, self._names, header)
            frames.append(self._aligned(part, source).with_columns(pl.col("line") + lines))
            file.later_parts.append((lines, path))
            lines += _last_line(source.frame)
            file.account.files.append(path.name)
            for note in part.account.notes:
                file.account.note(note)
            for cause, each in part.account.left_out.items():
                first = LeftOut(rows=0, example=f"{path.name}, {each.example}", kind=each.kind)
                file.account.left_out.setdefault(cause, first).rows += each.rows
        self._frame = pl.concat(frames, how="diagonal_relaxed")

    def _aligned(self, part: TextFile, source: Source) -> pl.LazyFrame:
        """Return a part's rows in this table's columns, adding to the header any that are new."""
        for role, names in self._names.items():
            ours = matching(self.header, names)
            theirs = matching(source.header, names)
            if [*map(plain, ours)] != [*map(plain, theirs)]:
                raise InputError(
                    f"{part.path} and {self.file.path.name} are parts of one table, but have "
                    f"different columns for the {role}"
                )
        places: dict[str, pl.Expr] = {}
        for i, name in enumerate(source.header):
            known = [plain(each) for each in self.header]
            if plain(name) not in known:
                self.header.append(name)
                known.append(plain(name))
            places.setdefault(str(known.index(plain(name))), pl.col(str(i)))
        return source.frame.select("line", **places)


def first_item(values: pl.Series, several: bool = False) -> pl.Series:
    """Return the first of each cell's list. With `several`, plain text may be a list too."""
    if values.dtype.is_nested():
        return values.cast(pl.List(pl.String)).list.first()
    text = values.cast(pl.String).str.strip_prefix(LIST).str.split(SEPARATOR).list.first()
    text = text.str.replace(r"""^\s*\[\s*(?:"([^"]*)"|'([^']*)'|\]).*""", "${1}${2}")
    return text.str.replace(r"[,;|>].*", "") if several else text


def _is_flat_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested()


def _as_text(values: pl.Series) -> pl.Series:
    """Decode bytes, as old writers store text. Others, such as a UUID's, are spelled in hex."""
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError:
        return values.bin.encode("hex")


def _last_line(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.col("line").max().fill_null(0)).collect().item())
