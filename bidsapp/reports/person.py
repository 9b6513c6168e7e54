"""One person's report: a section for each visit's fMRI and for each grey-matter map."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.embedding import strongest_edges
from bidsapp.features.family import FeatureTable
from bidsapp.features.graphs import summarise
from bidsapp.io.records import Record, ScanKey
from bidsapp.registry import modality_in
from bidsapp.reports.pages import capitalised, render
from bidsapp.reports.pictures import heatmap
from bidsapp.settings import Node2Vec


def feature_figures(tables: Mapping[str, Sequence[FeatureTable]], node2vec: Node2Vec) -> list[dict[str, Any]]:
    """The figures of one scan's features, given its tables by family. Only connectomes have one."""
    figures = []
    for edges, embedding in zip(tables.get("edges", ()), tables.get("embedding", ())):
        graph = strongest_edges(edges.values, node2vec)
        figures.append(_connectome_figure(edges.variant, edges.columns, edges.values, graph, embedding.values))
    return figures


def _connectome_figure(
    atlas: str, regions: Sequence[str], connectome: Array, graph: Array, embedding: Array
) -> dict[str, Any]:
    """`connectome` and `graph` are regions × regions, and `embedding` is regions × dimensions."""
    summaries, communities = summarise(graph)
    networks = _networks(regions, communities)
    sizes = Counter(networks)
    names = list(sizes)  # in order of first appearance
    order = np.argsort([names.index(network) for network in networks], kind="stable")
    hue = {name: round(360 * index / len(names)) for index, name in enumerate(names)}

    present = np.flatnonzero(np.isfinite(embedding[:, 0]))
    points = []
    for index, (x, y) in zip(present.tolist(), _principal_plane(embedding[present]).tolist()):
        points.append((regions[index], round(x, 3), round(y, 3), hue[networks[index]]))
    return {
        "kind": "connectome",
        "atlas": atlas,
        "matrix": heatmap(connectome[np.ix_(order, order)], 1.0),
        "networks": [(name, sizes[name], hue[name]) for name in names],
        "points": points,
        "summaries": summaries,
        "missing": [region for region, value in zip(regions, connectome.diagonal()) if np.isnan(value)],
    }


def _networks(regions: Sequence[str], communities: Array) -> list[str]:
    """Each region's. CONN names a region Network.Region; other atlases get this person's own communities."""
    if all("." in region for region in regions):
        return [region.removeprefix("networks.").partition(".")[0] for region in regions]
    return [f"Community {community + 1}" if community >= 0 else "No edges" for community in communities]


def _principal_plane(points: Array) -> Array:
    """Points × 2, within ±1, from points × dimensions."""
    if len(points) <= 2 or points.shape[1] <= 1:
        return np.zeros((len(points), 2))
    scores, _, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    plane = scores[:, :2]
    return plane / np.abs(plane).max()


def render_section(key: ScanKey, record: Record, figures: list[dict[str, Any]]) -> str:
    """The HTML that is stored beside one result."""
    return render("person_section.html", key=key, record=record, figures=figures)


def person_page(label: str, records: Mapping[ScanKey, Record], sections: list[str], simulated: bool) -> bytes:
    """The whole page, from the stored records and their sections."""
    checks = []
    for key, record in records.items():
        title = capitalised(modality_in(key.datatype).name) + (f", session {key.session}" if key.session else "")
        checks.append({"title": title, "passes": bool(record.features), "reason": " ".join(record.exclusions)})
    page = render("person.html", title=f"sub-{label}", checks=checks, sections=sections, simulated=simulated)
    return page.encode(errors="replace")
