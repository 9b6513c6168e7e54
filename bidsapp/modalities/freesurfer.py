"""FreeSurfer: one subject's statistics, as they were printed."""

from typing import Any

import numpy as np

from bidsapp.errors import Excluded
from bidsapp.features.family import Segmentation
from bidsapp.io.head_sizes import HeadSizeSource, as_measures
from bidsapp.modalities.loader import CleanScan, Figure, InAtlas, Loaded, Loader, ScanExclusion, ScanFiles, fingerprint
from bidsapp.phenotypes.covariates import DECLARED
from bidsapp.readers.freesurfer_stats import parcellation_of, read_aseg, read_thickness

_HIPPOCAMPI = ("Left-Hippocampus", "Right-Hippocampus")


class FreeSurferLoader(Loader):
    """Reads the volumes and the thickness, and checks that the segmentation found a brain."""

    def request(self, files: ScanFiles) -> dict[str, Any]:
        assert files.freesurfer is not None
        return {"visits": files.freesurfer.visits}

    def load(self, files: ScanFiles, figures: list[Figure]) -> Loaded:
        subject = files.freesurfer
        assert subject is not None
        thickness: dict[str, float] = {}
        try:
            aseg = read_aseg(subject.aseg)
            for hemisphere in subject.cortex:
                thickness |= read_thickness(hemisphere)
        except Excluded as reason:
            return Loaded(exclusions=[ScanExclusion(str(reason))])
        if not all(aseg.volumes[name] > 0 for name in _HIPPOCAMPI):
            return Loaded(exclusions=[ScanExclusion(f"{aseg.software} found no hippocampus on one side, or both.")])

        measures = {}
        smallest, largest = DECLARED["head_size"].valid
        if smallest < aseg.intracranial_volume < largest:  # eTIV comes from a registration that can fail on its own
            measures = as_measures({HeadSizeSource.FREESURFER: aseg.intracranial_volume})
        left, right = (aseg.volumes[name] for name in _HIPPOCAMPI)
        measures["hippocampal_asymmetry"] = 2 * abs(left - right) / (left + right)
        if aseg.surface_holes is not None:
            measures["surface_holes"] = aseg.surface_holes
        figures.append(
            {
                "kind": "freesurfer",
                "software": aseg.software,
                "hippocampi": [left, right],
                "thickness": np.nanmean(list(thickness.values())) if thickness else None,
            }
        )
        scan = CleanScan(
            Segmentation(aseg.volumes, thickness, parcellation_of(subject.cortex[0]) if subject.cortex else ""),
            stem=files.key.stem,
            sources=files.inputs,
            settings={"Software": aseg.software},
            sidecar={"Visits": subject.visits, "IntracranialVolume": measures.get("head_size")},
        )
        digest = fingerprint(np.array(list(aseg.volumes.values())))
        return Loaded([InAtlas(scan)], measures=measures, visits=list(subject.visits), fingerprints=[digest])
