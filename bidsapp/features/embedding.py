"""node2vec embeddings of a connectome (Grover and Leskovec 2016), exact or from sampled walks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.connectome import fisher_z
from bidsapp.features.family import FeatureFamily, FeatureSettings, FeatureTable, Layout, PooledSeries
from bidsapp.features.walks import EdgeChain
from bidsapp.registry import FMRI
from bidsapp.settings import Node2Vec


class Embedding(FeatureFamily[PooledSeries]):
    """Each region's place in the graph of strong connections (Lama et al. 2022)."""

    name = "embedding"
    title = "node2vec embeddings"
    modality = FMRI
    layout = Layout.BY_REGION
    suffix = "embedding"
    description = "node2vec embedding, before alignment."
    needs_alignment = True

    def request(self, settings: FeatureSettings) -> dict[str, Any]:
        request: dict[str, Any] = {"embedding": settings.embedding, "node2vec": asdict(settings.node2vec)}
        if settings.embedding == "sampled":
            request["seed"] = settings.seed
        return request

    def compute(self, scan: PooledSeries, settings: FeatureSettings) -> list[FeatureTable]:
        graph = strongest_edges(fisher_z(scan.values), settings.node2vec)
        values = embed(graph, settings.node2vec, sampled=settings.embedding == "sampled", seed=settings.seed)
        columns = [f"dimension_{number + 1}" for number in range(values.shape[1])]
        made_with = {"Embedding": settings.embedding, "Node2Vec": asdict(settings.node2vec)}
        return [FeatureTable(scan.atlas, values, columns, made_with)]

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        walks = Node2Vec(**tables[0].settings["Node2Vec"])
        if tables[0].settings["Embedding"] == "exact":
            how = "by factorising the walks' exact expected co-occurrences [@qiu2018]"
        else:
            how = f"by skip-gram on {walks.walks} sampled walks a node"
        return (
            f"A graph of each node's strongest {walks.density:.0%} of positive Pearson correlations (as Fisher z; at "
            f"most {walks.max_degree}) was embedded "
            f"with node2vec [@grover2016; @lama2022], with p = {walks.p}, q = {walks.q}, walks of "
            f"{walks.walk_length} nodes, a window of {walks.window} and up to {walks.dimensions} dimensions, {how}."
        )


def strongest_edges(connectome: Array, settings: Node2Vec) -> Array:
    """Regions × regions: the graph in which each keeps its strongest positive edges. Either end can keep an edge."""
    positive = np.where(connectome > 0, connectome, 0.0)
    np.fill_diagonal(positive, 0)
    n_present = int(np.isfinite(connectome.diagonal()).sum())
    wanted_degree = max(round(settings.density * (n_present - 1)), 1)
    degree = min(wanted_degree, settings.max_degree)
    strongest = np.argsort(-positive, axis=1, kind="stable")[:, :degree]
    kept = np.zeros(positive.shape, bool)
    np.put_along_axis(kept, strongest, True, axis=1)
    return positive * (kept | kept.T)


def embed(graph: Array, settings: Node2Vec, *, sampled: bool = False, seed: int = 0) -> Array:
    """Regions × dimensions, from a graph of regions × regions. A node without edges is a row of NaN.

    There are at most half as many dimensions as regions. Only `sampled` walks use the seed.
    """
    dimensions = max(min(settings.dimensions, len(graph) // 2), 1)
    connected = graph.any(axis=1)
    embedding = np.full((len(graph), dimensions), np.nan)
    if connected.any():
        chain = EdgeChain(graph[np.ix_(connected, connected)], settings)
        if sampled:
            walks = chain.sample_walks(np.random.default_rng(seed))
            embedding[connected] = _skip_gram(walks, dimensions, settings.window, seed)
        else:
            embedding[connected] = _factorise(chain.expected_counts(), dimensions)
    return embedding


def _factorise(counts: Array, dimensions: int) -> Array:
    """Factorise the smoothed pointwise mutual information, as skip-gram does implicitly."""
    totals = counts.sum(axis=1)
    information = np.log1p(counts * totals.sum() / np.outer(totals, totals))
    ascending_values, ascending_vectors = np.linalg.eigh(information)
    values = ascending_values[::-1][:dimensions]
    vectors = ascending_vectors[:, ::-1][:, :dimensions]
    # An eigenvector's sign is arbitrary, so its largest entry is made positive.
    largest = np.abs(vectors).argmax(axis=0)
    signs = np.sign(vectors[largest, np.arange(len(values))])
    embedding = vectors * signs * np.sqrt(np.maximum(values, 0))
    return np.pad(embedding, [(0, 0), (0, dimensions - len(values))])


def _skip_gram(walks: Array, dimensions: int, window: int, seed: int) -> Array:
    from gensim.models import Word2Vec

    # One worker keeps the result repeatable. Down-sampling is off because every node is a frequent word.
    model = Word2Vec(
        walks.astype(str).tolist(),
        vector_size=dimensions,
        window=window,
        sg=1,
        min_count=1,
        sample=0,
        epochs=1,
        workers=1,
        seed=seed,
    )
    return model.wv[[str(node) for node in range(walks.max() + 1)]]
