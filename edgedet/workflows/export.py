"""`edgedet export`."""

import logging
from dataclasses import replace
from pathlib import Path

from edgedet.core.bundle import Stage
from edgedet.core.errors import parameter
from edgedet.core.outputs import output_folder
from edgedet.data.dataset import Dataset
from edgedet.export.bundling import ExportOptions, write_bundle
from edgedet.export.planning import plan_variants
from edgedet.workflows.shared.exporting import ExportShape, prepared
from edgedet.workflows.shared.results import ExportResult

logger = logging.getLogger(__name__)


def export(
    model: Path,
    data: Dataset | Path | None,
    *,
    shape: ExportShape,
    options: ExportOptions,
    out: Path,
    overwrite: bool = False,
) -> ExportResult:
    """Write a bundle, and report on the validation split whether what each target will take keeps to the budget."""
    plan_variants(options.targets, options.precision, has_images=data is not None)  # refuses before a model is loaded
    if data is None:
        logger.warning(f"No {parameter('data')}: the bundle is float only, and its accuracy is unmeasured")
    with output_folder(out, "export", overwrite) as output, prepared(model, data, shape) as (source, images):
        notes = []
        if isinstance(data, Path):
            notes.append("The data had no labels, so mAP is unmeasured.")
        if Stage.TRAINED_SHAPE in source.stages and not images.validation:
            notes.append("The input size is not the model's own, and what that costs in accuracy is unmeasured.")
        bundle, validation = write_bundle(source, images, replace(options, notes=notes), output.staging)
    manifest = bundle.manifest
    return ExportResult(
        bundle=out,
        input=manifest.contract.input,
        classes=manifest.contract.class_names,
        variants=manifest.variants,
        notes=manifest.notes,
        within_budget=validation.within_budget if validation else None,
        verdict=validation.verdict if validation else None,
        validation=validation.accuracies if validation else None,
    )
