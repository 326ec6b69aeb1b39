"""Keep text from being run or converted when a spreadsheet opens a table. Quotes do not prevent that."""

import re

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?|oct(ober)?|(nov|dec)(ember)?)"
)
_KEPT_NUMBER = r"-?(0|[1-9]\d{0,10})(\.\d{0,3}[1-9])?"  # It is shown as it was written.
#: The report's script uses this pattern too.
CONVERTED = (
    rf"^(?!{_KEPT_NUMBER}$)\s*([-+=@]|"
    rf"({_MONTH}[-/. ]?\d{{1,4}}|\d{{1,4}}[-/. ]?{_MONTH}([-/. ]?\d+)?|"
    r"[$(]?[.,]?\d[-\d.,/: ]*(e[-+]?\d+|[%)]|[ap]m)?|true|false)\s*$)"
)
_CONVERTED = re.compile(CONVERTED, re.IGNORECASE)


def protect(value: object) -> object:
    """Put an apostrophe before a formula, and before text such as `MARCH1`, `1-2`, `007` or `2310009E13`."""
    return f"'{value}" if isinstance(value, str) and _CONVERTED.match(value) else value


def unprotect(text: str) -> str:
    """Undo :func:`protect`."""
    return text[1:] if text.startswith("'") and _CONVERTED.match(text[1:]) else text
