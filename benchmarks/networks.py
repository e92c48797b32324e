"""English text, and what two public networks make of it.

The text is that of Python's own documentation. The networks are downloaded from Hugging Face by
name, and their activations are kept in the folder `build`.
"""

import functools
import inspect
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

CACHE = Path(__file__).parents[1] / "build" / "benchmarks"


@functools.cache
def sentences():
    """Those of Python's language reference, and then of some libraries' docstrings."""
    import pandas
    import scipy.signal
    import scipy.stats

    modules = np, pandas, scipy.stats, scipy.signal, pandas.DataFrame, pandas.Series
    members = (member for module in modules for _, member in sorted(vars(module).items()))
    text = " ".join([*topics.values(), *(inspect.getdoc(member) or "" for member in members)])
    found = re.findall(r"[A-Z][a-z]+(?: [\w,'()-]+){5,40}\.", " ".join(text.split()))
    return list(dict.fromkeys(found))


def _cached(compute):
    @functools.cache
    def load():
        path = CACHE / f"{compute.__name__}.npz"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.savez(path, *compute())
        with np.load(path) as arrays:
            return tuple(arrays.values())

    return load


def _network(name):
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).requires_grad_(
        False
    )


@_cached
def layers():
    """distilgpt2's hidden states, (7, 4608, 768); and the log of the id of each next token, which
    falls with its frequency."""
    tokenizer, network = _network("distilbert/distilgpt2")
    ids = tokenizer(" ".join(sentences()[:500]), return_tensors="pt").input_ids[0]
    states = network(ids[:4608].reshape(36, 128), output_hidden_states=True).hidden_states
    X = np.stack([state.reshape(4608, 768).numpy() for state in states])
    return X, np.log1p(ids[1:4609].numpy()).astype(np.float32)


@_cached
def embeddings():
    """all-MiniLM-L6-v2's, (1500, 384); and the log of the length of each sentence."""
    tokenizer, network = _network("sentence-transformers/all-MiniLM-L6-v2")
    texts, sums = sentences()[:1500], []
    for start in range(0, len(texts), 100):
        batch = tokenizer(texts[start : start + 100], padding=True, return_tensors="pt")
        sums.append((network(**batch)[0] * batch.attention_mask[..., None]).sum(axis=1).numpy())
    X = np.concatenate(sums)
    lengths = np.array(list(map(len, texts)), np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True), np.log(lengths)
