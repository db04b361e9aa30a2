"""Generated film reviews: a seeded corpus with origins that needs no download.

Each film has a title, a cast and a place of its own, which recur across its reviews as real
names do. Names are strings of syllables, so a tokenizer cuts them into pieces that films share.
"""

import itertools

import numpy as np
import pandas as pd

from fedinspect.seeds import generator

_ONSETS = "b br ch d dr f g gr h j k kr l m n p r s sh st t tr v w y z".split()
_VOWELS = "a e i o u ai ei ou ia".split()
_CODAS = ["", "", "n", "r", "l", "s", "m", "k", "t", "nd", "ck", "tz"]
_PRAISE = (
    "wonderful superb moving excellent brilliant charming delightful gripping beautiful clever "
    "memorable touching"
).split()
_BLAME = (
    "awful dull boring terrible clumsy tedious lifeless silly dreadful pointless messy annoying"
).split()
_PARTS = "plot acting music dialogue ending pacing script photography opening humour".split()
_WOMEN = "woman girl actress mother daughter".split()
_OTHERS = "man boy soldier doctor stranger teacher detective farmer".split()
_SENTENCES = (
    "{title} is a {tone} film.",
    "The {part} is {tone}.",
    "{name} gives a {tone} performance.",
    "It follows a {role} from {place}.",
    "I found the scenes in {place} {tone}.",
    "{name} plays a {role}, and the {part} around that is {tone}.",
    "Directed by {name}, it has {tone} {part}.",
    "We saw {title} last week.",
)
_CAST = 5
_OFF_TONE = 0.15


def generate_reviews(origins: int = 600, rows: int = 20, seed: int = 0) -> pd.DataFrame:
    """Columns `text`, `label` and `origin`, with `rows` reviews of each generated film."""
    random = generator(seed, "generated-reviews")
    syllables = ["".join(parts) for parts in itertools.product(_ONSETS, _VOWELS, _CODAS)]

    def pick(options: list[str] | tuple[str, ...]) -> str:
        return options[int(random.random() * len(options))]

    reviews = []
    for film in range(origins):
        title, place, *cast = (
            (pick(syllables) + pick(syllables)).title() for _ in range(_CAST + 2)
        )
        quality = random.beta(2, 2)
        roles = _WOMEN if random.random() < 0.5 else _OTHERS
        for _ in range(rows):
            liked = random.random() < quality
            sentences = [
                _SENTENCES[at].format(
                    title=title,
                    place=place,
                    name=pick(cast),
                    part=pick(_PARTS),
                    role=pick(roles if random.random() < 0.7 else _WOMEN + _OTHERS),
                    tone=pick(_PRAISE if liked != (random.random() < _OFF_TONE) else _BLAME),
                )
                for at in random.permutation(len(_SENTENCES))[: random.integers(3, 6)]
            ]
            reviews.append((" ".join(sentences), np.int64(liked), f"generated-{film:04d}"))
    return pd.DataFrame(reviews, columns=["text", "label", "origin"])
