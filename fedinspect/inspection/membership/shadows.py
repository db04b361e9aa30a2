"""Shadow models: the base model, trained on proxy origins that we choose."""

from dataclasses import replace

import numpy as np

from fedinspect.arrays import Array, Rows
from fedinspect.inspection.case import Case
from fedinspect.inspection.membership.shadow_cache import ShadowCache
from fedinspect.inspection.subject import Shadow, Subject
from fedinspect.models.bert.network import BertNetwork, UsedWords, usual_rate
from fedinspect.models.keras import runtime
from fedinspect.models.keras.training import train
from fedinspect.models.model import Recipe
from fedinspect.seeds import derive, generator
from fedinspect.versions import digest, own_code

_GROUPS = 3
_FEWEST_MEMBERS = 40
_FEWEST_ROWS, _FEWEST_STEPS, _MOST_EPOCHS = 500, 60, 3
# A shadow's rows times the cost of one: about 16,000 rows of Small BERT on a CPU.
_MULTIPLICATIONS = 4e11 * (100 if runtime.HAS_GPU else 1)
_SIZE_STEP = 1.25


def train_shadows(case: Case) -> list[Shadow]:
    """Each takes a third of the shadow origins, and about as many rows as the target saw."""
    origins, corpus, shown = case.shadow_origins, case.candidates.corpus, case.plan.shown
    classes = max(len(case.tables.proxies.classes), 2)
    assert case.berts is not None
    base = case.berts[1]
    network = BertNetwork(base.with_new_head(classes, case.seed))
    # Sizes come in steps, so that a cached shadow fits similar targets too.
    wanted = _SIZE_STEP ** round(
        np.log(max(case.target.usage.rows, _FEWEST_ROWS)) / np.log(_SIZE_STEP)
    )
    affordable = _MULTIPLICATIONS / network.row_cost(corpus.rows.x[origins.all_rows])
    size = round(min(wanted, max(_FEWEST_ROWS, affordable)))

    chosen, training = [], []
    for number in range(case.config.shadows):
        order = generator(case.seed, "shadows", number // _GROUPS).permutation(len(origins))
        group = order[number % _GROUPS :: _GROUPS]
        fitting = np.searchsorted(np.cumsum(origins.sizes[group] - shown), size) + 1
        chosen.append(group[: max(fitting, _FEWEST_MEMBERS)])
        own = np.concatenate([origins.rows[at][shown:] for at in chosen[-1].tolist()])
        filler = np.roll(case.filler, number * len(case.filler) // case.config.shadows)
        training.append(np.concatenate([own, filler[: max(0, size - len(own))]]))

    weights = _trained(case, network, [corpus.rows[rows] for rows in training])
    subjects = [
        Subject.of(
            replace(network.bert, name="a shadow", weights=own), base, corpus, case.pool, rows
        )
        for own, rows in zip(weights, training, strict=True)
    ]
    for subject in (case.target, *subjects):
        subject.others = [other for other in subjects if other is not subject]
    return [
        Shadow(subject, origins.cut(shown), np.isin(np.arange(len(origins)), members))
        for subject, members in zip(subjects, chosen, strict=True)
    ]


def _trained(case: Case, network: BertNetwork, training: list[Rows]) -> list[Array]:
    cache, start = ShadowCache(case.config.cache), network.bert.weights
    tasks = []
    for number, rows in enumerate(training):
        epochs = min(_MOST_EPOCHS, -(-_FEWEST_STEPS * Recipe.batch_size // len(rows)))
        recipe = Recipe(epochs=epochs, learning_rate=usual_rate(network.bert.config))
        tasks.append((rows, recipe, derive(case.seed, "shadow", number)))
    keys = [
        digest(
            start,
            rows.x,
            rows.y,
            np.array([repr((network.key, recipe, seed, own_code("models")))]).view(np.uint8),
        )
        for rows, recipe, seed in tasks
    ]
    parts = {key: part for key in keys if (part := cache.get(key)) is not None}
    left = {key: task for key, task in zip(keys, tasks, strict=True) if key not in parts}
    trained = case.pool.map(_train_one, left.values(), case.pool.share(network))
    for key, part in zip(left, case.progress(trained, "Training shadows", len(left)), strict=True):
        cache.put(key, part)
        parts[key] = part
    return [
        UsedWords(rows.x, case.base.words.shape).put(parts[key], start)
        for key, rows in zip(keys, training, strict=True)
    ]


def _train_one(network: BertNetwork, task: tuple[Rows, Recipe, int]) -> Array:
    """Only the weights that can have changed."""
    weights = train(network, network.bert.weights, *task).weights
    return UsedWords(task[0].x, network.bert.words.shape).take(weights)
