"""The options of how a server keeps its catalogue up to date."""

from fednews.shared.configuration.options import Options


class CatalogueOptions(Options):
    """Where new articles come from, and when old ones leave."""

    owner = "Server"
