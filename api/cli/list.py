import argparse
import inspect
import json
from typing import TYPE_CHECKING, Any

from ..devices.errors import unknown
from .arguments import Parser

if TYPE_CHECKING:
    from ..ops.executor.executor import Executor


def configure(parser: Parser) -> None:
    parser.add_argument("what", nargs="?", help="targets, topologies, or a collective (everything)")
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    what = (arguments.what or "").strip().lower().replace("-", "_")
    targets, topologies = _targets(), _topologies()
    families = dict.fromkeys(target["name"].partition("/")[0] for target in targets)
    if what not in ("", "targets", "topologies", *families):
        raise unknown("thing to list", arguments.what, ("targets", "topologies", *families))
    targets = [each for each in targets if what in ("", "targets", each["name"].partition("/")[0])]
    topologies = topologies if what in ("", "topologies") else []
    if arguments.json:
        print(json.dumps({"targets": targets, "topologies": topologies}))
    else:
        print("\n\n".join(filter(None, (_targets_text(targets), _topologies_text(topologies)))))
    return 0


def _targets() -> list[dict[str, Any]]:
    from ..ops.algorithms import ALGORITHMS
    from ..ops.fused import FUSED, fused_named

    named = [(f"{family}/{name}", each) for family, found in ALGORITHMS.items() for name, each in found.items()]
    return [_target(name, executor) for name, executor in (*named, *((name, fused_named(name)) for name in FUSED))]


def _target(name: str, executor: "Executor") -> dict[str, Any]:
    # A parameter that holds a caller's arrays cannot be given as text.
    listed = {key: each for key, each in executor.parameters.items() if key != "layer"}
    return {
        "name": name,
        "collective": executor.collective.name,
        "summary": (inspect.getdoc(executor.body) or "").partition("\n")[0],
        "params": {key: each.default for key, each in listed.items() if each.default is not each.empty},
    }


def _topologies() -> list[dict[str, Any]]:
    from ..devices.lookup import PRESETS, preset, preset_path

    return [
        {
            "name": name,
            "summary": preset_path(name).read_text(encoding="utf-8").partition("\n")[0].lstrip("# "),
            "ranks_per_server": preset(name).ranks_per_server or None,
            "file": str(preset_path(name)),
        }
        for name in PRESETS
    ]


def _targets_text(targets: list[dict[str, Any]]) -> str:
    if not targets:
        return ""
    lines, width = ["Targets"], max(len(target["name"]) for target in targets)
    for target in targets:
        lines.append(f"  {target['name']:<{width}}  {target['summary']}")
        params = [key if value in (None, "") else f"{key}={value}" for key, value in target["params"].items()]
        if params:
            lines.append(f"  {'':<{width}}    --param {' '.join(params)}")
    return "\n".join(
        [
            *lines,
            "A collective's bare name is the vendor library's choice for the machine; NAME/auto simulates them all.",
            "Also a target: file.py:name, MSCCL XML, an MSCCL++ plan, an HCCL task log.",
        ]
    )


def _topologies_text(topologies: list[dict[str, Any]]) -> str:
    if not topologies:
        return ""
    lines = [f"  {each['name'] + ':N':<8} {each['summary']}\n  {'':<8}   {each['file']}" for each in topologies]
    return "\n".join(["Topologies", *lines, "Also a topology: a changed copy of such a file, or a rank table."])
