"""What follows from the options' declarations: the manual's tables, and Flower's keys.

`make reference` writes both, and a test fails if either is out of date.
"""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.shared.configuration.options import OWNERS
from fednews.simulations.config import Config
from fednews.simulations.flower.app_folder import RUN_CONFIG_KEYS

PROJECT = Path(__file__).parents[2]


def table(fields):
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, field in fields.items():
        default = "unset" if field.default in (None, "") else f"`{field.default}`"
        if isinstance(field.default, bool):
            default = default.lower()
        meaning = field.description
        if get_origin(field.annotation) is Literal and len(get_args(field.annotation)) > 1:
            meaning += f" One of {', '.join(f'`{each}`' for each in get_args(field.annotation))}."
        lines.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(lines)


def simulation_tables():
    sections = []
    for owner in OWNERS:
        fields = {n: f for n, f in Config.model_fields.items() if Config.owner_of(n) == owner}
        if fields:
            sections.append(f"### {owner}\n\n{table(fields)}")
    return "\n\n".join(sections)


def server_table():
    """The options that only a server has, or that have another default there."""
    fields = {}
    for name, field in ServiceSettings.model_fields.items():
        usual = Config.model_fields.get(name)
        if name not in UNUSED and (usual is None or usual.default != field.default):
            fields[name] = field
    return table(fields)


def between(text, start, end, content):
    pattern = f"({re.escape(start)}\n).*?(\n{re.escape(end)})"
    text, count = re.subn(pattern, lambda found: found[1] + content + found[2], text, flags=re.S)
    assert count == 1, f"{start} must stand once"
    return text


def expected_files():
    """Return the text that each file should have."""
    manual = PROJECT / "docs" / "configuration.md"
    text = manual.read_text("utf-8")
    text = between(text, "<!-- simulation options -->", "<!-- end -->", simulation_tables())
    text = between(text, "<!-- server options -->", "<!-- end -->", server_table())
    project = PROJECT / "pyproject.toml"
    keys = "\n".join(f'{name} = ""' for name in RUN_CONFIG_KEYS)
    settings = between(project.read_text("utf-8"), "[tool.flwr.app.config]", "\n[", keys)
    return {manual: text, project: settings}


if __name__ == "__main__":
    for path, content in expected_files().items():
        path.write_text(content, "utf-8")
