"""Which encoding a user's text file is in."""

from fednews.shared.errors import InputError

SAMPLE_BYTES = 1_000_000
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Nothing tells for sure which old code page a file is in. These stand for the scripts that are not
# Latin, so that such a file is refused, and not read as Windows-1252.
_OTHER_SCRIPTS = ["cp1251", "cp932", "gb18030"]


def encoding_of(start: bytes, source: object) -> str:
    """Return the codec for a file that starts like this: one of Unicode's, or Windows-1252."""
    import chardet  # late, because the SDK alone does not install it

    candidates = [*_UNICODE, "cp1252", *_OTHER_SCRIPTS]
    guess = chardet.detect(
        start, max_bytes=SAMPLE_BYTES, include_encodings=candidates, compat_names=False
    )
    found = guess["encoding"]
    if found in _OTHER_SCRIPTS:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8")
    return "utf-8-sig" if found in (None, "ascii", "utf-8") else found
