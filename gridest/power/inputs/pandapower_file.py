"""pandapower's JSON, read as data only.

`pandapower.from_json` imports the modules that a file names, builds their classes and opens other
files that it points to. Here only tables and plain values are read; controllers and other objects
are skipped. pandapower then brings an older format up to date.
"""

import io
import json
from pathlib import Path
from typing import Any

import pandapower as pp
import pandas as pd
from pandapower.convert_format import convert_format

from gridest.core.errors import InputError

SKIPPED = ("res_", "_", "controller", "characteristic", "protection", "output_writer", "group")
VALUES = ("name", "f_hz", "sn_mva", "sn_kva", "version", "format_version", "user_pf_options")


def read_net(path: Path) -> pp.pandapowerNet:
    """The net in a file that `pandapower.to_json` wrote."""
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("_class") == "pandapowerNet":
            content = content["_object"]
        if isinstance(content, str):  # pandapower 2.0
            content = json.loads(content)
        if not isinstance(content, dict) or not _is_table(content.get("bus")):
            raise ValueError("it has no bus table")
        net = pp.create_empty_network(add_stdtypes=False)
        if "format_version" not in content:
            net["format_version"] = _plain(content.get("version"))
        for key, entry in content.items():
            if key in VALUES:
                net[key] = _plain(entry)
            elif _is_table(entry) and not key.startswith(SKIPPED):
                net[key] = _table(entry)
        convert_format(net)
    except Exception as error:  # a damaged file can fail anywhere in pandas or pandapower
        raise InputError(f"cannot read {path} as a pandapower net: {error}") from error
    for kind in ("trafo", "trafo3w"):
        if "tap_dependent_impedance" in net[kind] and net[kind].tap_dependent_impedance.any():
            raise InputError(
                f"{path}: a {kind} has tap_dependent_impedance, whose characteristic is a Python "
                "object that gridest does not load: use a trafo_characteristic_table"
            )
    return net


def _is_table(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("_class") == "DataFrame"


def _table(entry: dict[str, Any]) -> pd.DataFrame:
    table = pd.read_json(
        io.StringIO(entry["_object"]),
        orient=entry.get("orient"),
        dtype=entry.get("dtype", True),
        precise_float=True,
        convert_axes=False,
        convert_dates=False,
    )
    if not len(table) or entry.get("orient") == "columns":
        table.index = table.index.astype(int)
    return table


def _plain(entry: Any) -> Any:
    """A value without the wrapping that pandapower puts around NumPy's scalars."""
    if not isinstance(entry, dict):
        return entry
    if "_class" not in entry:
        return {key: _plain(value) for key, value in entry.items()}
    value = entry.get("_object")
    if str(entry["_class"]).startswith("bool"):
        return value in (True, "true", "True")
    return float(value or 0) if str(entry["_class"]).startswith(("int", "float")) else value
