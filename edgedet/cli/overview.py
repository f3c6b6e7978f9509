"""The commands for looking before running."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.output import Document


def check_data(
    data: Annotated[Path, Argument(help="A dataset in any format.")],
    classes: o.Classes = None,
    as_json: o.Json = False,
) -> None:
    """Read a dataset, and count its images and boxes."""
    from edgedet.workflows.overview import check_data

    def show(summary: Document) -> None:
        splits = summary["splits"]
        counts = ["images", "boxes", "backgrounds", "crowds", "ignored_regions"]
        headings = [
            f"Split ({summary['format']})",
            *(count.replace("_", " ").capitalize() for count in counts),
        ]
        output.table(headings, ([name, *map(split.get, counts)] for name, split in splits.items()))
        rows = ([name, *(split["boxes_by_class"][name] for split in splits.values())] for name in summary["classes"])
        output.table(["Class", *splits], rows)

    output.finish(check_data(o.dataset_of(data, classes)), as_json, show)


def recipes(as_json: o.Json = False) -> None:
    """List the built-in recipes."""
    from edgedet.workflows.overview import list_recipes

    def show(listing: Document) -> None:
        output.table(["Recipe", "Description"], ([r["name"], r["description"]] for r in listing["recipes"]))

    output.finish(list_recipes(), as_json, show)


def devices(as_json: o.Json = False) -> None:
    """List the built-in targets, and say which this machine is."""
    from edgedet.workflows.overview import list_devices

    def show(listing: Document) -> None:
        rows = (
            [d["name"], ", ".join(d["runtimes"]), ", ".join(d["precisions"]), d["description"]]
            for d in listing["devices"]
        )
        output.table(["Target", "Runtimes", "Precisions", "Description"], rows)
        print(f"This machine: {', '.join(listing['this_machine'])}")

    output.finish(list_devices(), as_json, show)


def doctor(as_json: o.Json = False) -> None:
    """Check this machine's runtimes and settings, and give the fix for each problem."""
    from edgedet.workflows.doctor import doctor

    def show(report: Document) -> None:
        for check in report["checks"]:
            print(f"{check['status']:8}{check['name']}: {check['found']}")
            if check["fix"]:
                print(f"{'':8}Fix: {check['fix']}")
        print(f"This machine: {', '.join(report['targets'])}")

    report = doctor()
    output.finish(report, as_json, show, missed=not report["healthy"])
