"""The prompts of the benchmark."""

import random

WARM_UP = "Tell me a story."

# For the trained test model, whose head has 70 to 85% of its drafts accepted on them at depth 3.
TRAINED = (
    "Tell me a story about the fox and the key.",
    "Write a story about the goat.",
    "Tell me a story about the otter and the bell.",
    "Repeat: owl lamp river owl honey brave lamp Oslo drum winter river silver goat owl drum bell",
)

# Also for that model. Within one story no sentence comes twice, so a suffix match seldom helps.
STORIES = tuple(
    f"Tell me a story about the {hero} and the {prize}."
    for prize in ("key", "drum", "shell", "coin")
    for hero in ("fox", "owl", "hare", "mouse", "bear", "frog", "goat", "wolf")
)

_PASSAGE = (
    "The ferry leaves the north pier at seven, when the tide allows it. On most days it carries "
    "a dozen passengers, the mail, and whatever the island shop has ordered from town. The "
    "crossing takes forty minutes in calm weather and twice as long in a west wind. Halfway over, "
    "the boat passes a green buoy where seals often rest, and the captain slows down so that "
    "children can see them. There is no ticket office. You pay on board, in coins if you can, and "
    "bicycles travel free. The last boat returns before dark, and anyone who misses it may sleep "
    "in the old school, where the key hangs on a nail beside the door."
)

# For SmolLM2, which answers with the passage.
COPYING = f"Repeat the following text exactly, word for word.\n\n{_PASSAGE}"


def random_ids(n_tokens: int, seed: int) -> list[int]:
    """Every vocabulary has these, and they are enough to reach nearly every expert."""
    return random.Random(seed).choices(range(256), k=n_tokens)
