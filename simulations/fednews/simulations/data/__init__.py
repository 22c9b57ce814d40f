"""Reading click logs, and the parts to build a format of one's own from. See docs/data.md."""

from typing import TYPE_CHECKING

from fednews.shared.lazy import lazy_names

if TYPE_CHECKING:
    from fednews.shared.catalogue import Articles
    from fednews.simulations.data.building import Format, build_articles, build_log
    from fednews.simulations.data.delimited import TextFile
    from fednews.simulations.data.events import log_of_events
    from fednews.simulations.data.files import Place
    from fednews.simulations.data.options import DataOptions
    from fednews.simulations.log import Log

__all__ = [
    "Articles",
    "DataOptions",
    "Format",
    "Log",
    "Place",
    "TextFile",
    "build_articles",
    "build_log",
    "log_of_events",
]
# Each is imported when it is first used, because the options alone must not need polars.
_MODULES = {
    "Articles": "fednews.shared.catalogue",
    "DataOptions": f"{__name__}.options",
    "Format": f"{__name__}.building",
    "Log": "fednews.simulations.log",
    "Place": f"{__name__}.files",
    "TextFile": f"{__name__}.delimited",
    "build_articles": f"{__name__}.building",
    "build_log": f"{__name__}.building",
    "log_of_events": f"{__name__}.events",
}
__getattr__ = lazy_names(__name__, _MODULES)
