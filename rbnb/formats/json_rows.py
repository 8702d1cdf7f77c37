"""Series as JSON objects, one for each time, that JavaScript reads without loss."""

import base64
import json
from collections.abc import Iterator, Mapping

import numpy as np

from rbnb.formats.table import in_stretches
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.series import Series

_NOT_FINITE = {"nan": "null", "inf": '"Infinity"', "-inf": '"-Infinity"'}


def json_rows(chunk: Mapping[str, Series], cells: int) -> Iterator[str]:
    """About so many cells at a time, with commas between the rows of each part.

    A channel that has no sample at a row's time is left out of it.
    """
    keys = [f",{_quoted(name)}:" for name in chunk]
    for times, parts in in_stretches(list(chunk.values()), cells):
        table = np.full((len(times), 1 + len(parts)), "", object)
        table[:, 0] = '{"time":"' + times.astype(object) + '"'
        for place, (rows, values) in enumerate(parts, start=1):
            if len(rows):
                table[rows, place] = keys[place - 1] + _texts(values)
        yield "},\n".join(map("".join, table.tolist())) + "}"


def _texts(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        return np.array([_quoted(each) for each in values], object)
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    texts = _numbers(values)
    while texts.ndim > 1:
        lists = [f"[{','.join(each)}]" for each in texts.reshape(-1, texts.shape[-1]).tolist()]
        texts = np.array(lists, object).reshape(texts.shape[:-1])
    return texts


def _numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return np.where(values, "true", "false").astype(object)
    texts = values.astype(str).astype(object)  # the shortest that give the same numbers back
    if values.dtype.kind == "f":
        odd = ~np.isfinite(values)
        texts[odd] = [_NOT_FINITE[text] for text in texts[odd]]
    else:
        large = np.abs(values.astype(np.float64)) >= EXACT_IN_FLOAT64
        texts[large] = '"' + texts[large] + '"'
    return texts


def _quoted(sample: str | bytes) -> str:
    text = sample if isinstance(sample, str) else base64.b64encode(sample).decode()
    return json.dumps(text, ensure_ascii=False)
