"""Flags that compare a photograph with its manifest entry, or with the rest of the cohort."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from retina_vessels.utils.perceptual_hash import find_near_duplicates

# At about 0.29 mm of retina per degree, cameras of 30° to 60° see 9 to 17 mm.
MIN_FIELD_DIAMETER_UM = 7_000
MAX_FIELD_DIAMETER_UM = 19_000
EYES_BY_LETTER = {"L": "left", "R": "right"}
# Locality-sensitive hashing. Two hashes are compared only if they agree in all bits of a band.
# Hashes that differ in a tenth of their bits share no band with a probability of under 1e-7.
_BAND_COUNT = 128
_BITS_PER_BAND = 20


def check_pixel_size(row: Mapping[str, Any]) -> str | None:
    """Return a flag if the row's pixel size gives a field that no standard camera has."""
    diameter_um = row.get("field_diameter_um")
    if diameter_um is None or MIN_FIELD_DIAMETER_UM <= diameter_um <= MAX_FIELD_DIAMETER_UM:
        return None
    return f"implausible pixel size: the field would be {diameter_um / 1000:.1f} mm wide"


def check_eye(row: Mapping[str, Any]) -> str | None:
    """Return a flag if the row's `detected_eye` contradicts its stated `eye`."""
    stated, detected = row.get("eye"), EYES_BY_LETTER.get(row.get("detected_eye") or "")
    if stated and detected and stated != detected:
        return f"listed as a {stated} eye, but it looks like a {detected} eye"
    return None


def find_misfiled_copies(hashes: Sequence[str], subjects: Sequence[str]) -> dict[int, int]:
    """Find the photographs of which another subject has a copy.

    Args:
        hashes: each photograph's perceptual hash.
        subjects: each photograph's subject.

    Returns:
        For each such photograph's index, the index of one copy under another subject.
    """
    copies: dict[int, int] = {}
    compared_buckets = set()
    for bucket in _iter_buckets(hashes):
        if bucket in compared_buckets or len({subjects[index] for index in bucket}) == 1:
            continue
        compared_buckets.add(bucket)
        bucket_hashes = [hashes[index] for index in bucket]
        for index in (index for index in bucket if index not in copies):
            matches = (bucket[i] for i in find_near_duplicates(hashes[index], bucket_hashes))
            for other in (other for other in matches if subjects[other] != subjects[index]):
                copies.setdefault(index, other)
                copies.setdefault(other, index)
    return copies


def _iter_buckets(hashes: Sequence[str]) -> Iterator[tuple[int, ...]]:
    """Yield each group of two or more indices whose hashes agree in a band."""
    if not hashes:
        return
    packed = np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(len(hashes), -1)
    bits, generator = np.unpackbits(packed, axis=1), np.random.default_rng(0)
    for _ in range(_BAND_COUNT):
        band = bits[:, generator.choice(bits.shape[1], _BITS_PER_BAND, replace=False)]
        keys = band @ (1 << np.arange(_BITS_PER_BAND))
        buckets = defaultdict(list)
        for index in np.flatnonzero(np.bincount(keys)[keys] > 1).tolist():
            buckets[keys[index]].append(index)
        yield from map(tuple, buckets.values())
