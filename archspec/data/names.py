"""What the name of a folder, a file, a column or an array says about its split and its role."""

import functools
import re
import unicodedata
from typing import Literal, NamedTuple

Role = Literal["inputs", "masks", "targets"]

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "t10k", "holdout"), "test"),
}


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_WORDS = _set("images image imgs img inputs input")
# In the order in which they count, so that `mask_images` are masks.
ROLE_WORDS: dict[Role, frozenset[str]] = {
    "masks": _set("masks mask labels label annotations annot ann segmentation segmentations segs trimaps"),
    "targets": _set("targets target outputs output hr clean gt truth groundtruth y"),
    "inputs": IMAGE_WORDS | _set("signals volumes lr noisy x"),
}
CLASS_WORDS = _set("label labels class classes category tags")
TARGET_WORDS = CLASS_WORDS | _set("target targets")

# These say nothing about a class, as in `train_set` or `test_files`.
_FILLERS = _set("set sets data dataset split image img label masks files public private")
# A folder of such a name is never a class, as one called `mask` or `clean` can be.
_NEVER_CLASSES = _set("images imgs inputs labels annotations targets unlabeled unlabelled")

_WORD = re.compile(r"t10k|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_JOINED = re.compile(rf"^({'|'.join(SPLIT_WORDS)})(set|data|dataset|images|imgs|labels|masks|annot)$")
_DECATHLON = re.compile(r"(images|labels)(Tr|Ts)")  # As the Medical Segmentation Decathlon and nnU-Net name them.


class ParsedName(NamedTuple):
    """`seg_train_masks` has the split train, the role masks, and the other words seg and masks."""

    split: str | None
    role: Role | None
    others: tuple[str, ...]  # All words but the split's.
    is_structural: bool  # Whether it only names a split, a role or a fold, as `TrainSet`, `images` and `fold0` do.


@functools.lru_cache(maxsize=4096)
def parse_name(name: str) -> ParsedName:
    all_words = words(name)
    split = next((SPLIT_WORDS[word] for word in all_words if word in SPLIT_WORDS), None)
    others = tuple(word for word in all_words if word not in SPLIT_WORDS)

    # One letter is a role only by itself: `X2` is a scale.
    stands_alone = len(others) == 1 and not re.search(r"\d", name)
    role_words = {word for word in others if len(word) > 1 or stands_alone}
    role = next((role for role, known in ROLE_WORDS.items() if role_words & known), None)

    telling = set(all_words) - _FILLERS
    is_fold = all_words in (["fold"], ["split"]) and name[-1].isdecimal()
    is_structural = is_fold or (bool(telling) and telling <= {*SPLIT_WORDS, *_NEVER_CLASSES})
    return ParsedName(split, role, others, is_structural)


def split_named(name: str) -> str | None:
    return parse_name(name).split


def is_wrapper(name: str) -> bool:
    """Whether a lone folder of this name only wraps the data, as `data` or `images` does."""
    return parse_name(name).is_structural or name.lower() in _FILLERS


def words(name: str) -> list[str]:
    """Split a name into words: `TrainImages`, `train_images` and `trainimages2` all give train and images."""
    if match := _DECATHLON.fullmatch(name):
        return [match[1], "train" if match[2] == "Tr" else "test"]
    found = [word.lower() for word in _WORD.findall(name)]
    return " ".join(_JOINED.sub(r"\1 \2", word) for word in found).split()


def normal(name: str) -> str:
    """Compose accents, which macOS stores decomposed, and make a name that is not UTF-8 printable."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
