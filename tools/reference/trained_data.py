"""The conversations that the trained test model learns, drawn from a seeded generator."""

import re
from dataclasses import dataclass
from random import Random
from typing import Any

Message = dict[str, Any]
Tool = dict[str, Any]


def _words(text: str) -> list[str]:
    return text.split()


WORDS = {
    "animal": _words("fox owl hare mouse bear crow frog goat otter wolf duck mole"),
    "place": _words("forest river mill garden cave bridge harbor meadow tower market lake barn"),
    "thing": _words("key lamp map bell coin rope clock book drum shell ring wheel"),
    "food": _words("bread honey soup cheese cake plums nuts rice"),
    "mood": _words("brave shy clever tired kind proud quiet merry"),
    "color": _words("red blue green white black yellow silver golden"),
    "time": _words("morning evening night winter summer spring"),
    "sky": _words("sunny cloudy rainy windy foggy snowy"),
    "moved": _words("ran walked crept hurried wandered marched"),
    "town": _words("Paris London Tokyo Berlin Rome Oslo Cairo Lima Madrid Dublin Vienna Sydney"),
}

# A story takes one sentence from each scene in turn. The hero, the friend, the home and the prize
# stay the same throughout; every other slot is drawn afresh, so no model can be sure of it.
SCENES = [
    [
        "Once upon a time there was a {mood} {hero} who lived near the {home}.",
        "Long ago a {mood} {hero} had a small house by the {home}.",
    ],
    [
        "Every {time} the {hero} ate {food} and looked out at the sky.",
        "The {hero} liked {food} more than anything else in the world.",
    ],
    [
        "One {sky} day the {hero} heard of a {color} {prize} that had been lost for many years.",
        "Then a letter came, and it told of a {color} {prize} hidden far away.",
    ],
    [
        "So the {hero} packed some {food} and {moved} down the long road to the {place}.",
        "Without a word to anyone, the {hero} shut the door and {moved} to the {place}.",
    ],
    [
        "On the way there sat a {mood} {friend} with nothing to do.",
        "Under an old tree a {mood} {friend} was waiting for the rain to stop.",
    ],
    [
        '"Will you help me find the {prize}?" asked the {hero}, and the {friend} said yes.',
        '"I know where the {prize} is," said the {friend}. "Come with me."',
    ],
    [
        "They searched all {time}, but they found only a broken {thing}.",
        "First they tried the {place}, where there was nothing but dust.",
    ],
    [
        "Soon it grew dark and {sky}, and both of them wanted to turn back.",
        "A {color} bird flew over their heads and showed them a narrow path.",
    ],
    [
        "At last they saw the {prize} behind a {color} stone.",
        "In the end the {friend} pulled the {prize} out of a deep hole.",
    ],
    [
        "They {moved} home to the {home} and shared a plate of {food}.",
        "Back at the {home} they sang until the {time} was over.",
    ],
    [
        "From that day on, the {hero} and the {friend} were the best of friends.",
        "And the {mood} {hero} never felt alone again.",
    ],
]
_SCENES_OF_A_SHORT_STORY = (0, 2, 3, 8, 10)

_SYSTEM_PROMPTS = ["You are a helpful assistant.", "Be brief.", "Answer in English.", "Be kind."]
_DESCRIPTIONS = {
    "get_weather": ["Get the weather in a city", "The weather", "Look up the current weather."],
    "add": ["Add two numbers", "The sum of a and b", "Add two integers."],
}
_PARAMETERS = {"get_weather": {"city": "string"}, "add": {"a": "integer", "b": "integer"}}


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: list[Tool]


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: dict[str, object]
    request: str
    plan: str
    result: str
    answer: str


def _user(content: str) -> Message:
    return {"role": "user", "content": content}


def _assistant(content: str, reasoning: str, **more: object) -> Message:
    return {"role": "assistant", "content": content, "reasoning_content": reasoning, **more}


def _count(random: Random, is_brief: bool) -> list[Message]:
    first = random.randint(1, 10) if random.random() < 0.25 else random.randint(1, 99)
    last = first + random.randint(2, 6 if is_brief else random.choice([12, 20, 40]))
    ask = random.choice(["Count from {} to {}.", "Please count from {} to {}."])
    numbers = ", ".join(map(str, range(first, last + 1)))
    thought = f"I start at {first} and stop at {last}."
    return [_user(ask.format(first, last)), _assistant(numbers + ".", thought)]


def _repeat(random: Random, is_brief: bool) -> list[Message]:
    pool = [word for words in WORDS.values() for word in words]
    words = random.sample(pool, random.randint(2, 16 if is_brief else 32))
    ask = random.choice(["Repeat: ", "Repeat these words: "])
    thought = f"The list begins with {words[0]}. I will copy it."
    return [_user(ask + " ".join(words)), _assistant("The words are: " + " ".join(words), thought)]


def _story(random: Random, is_brief: bool) -> list[Message]:
    hero, friend = random.sample(WORDS["animal"], 2)
    home, prize = random.choice(WORDS["place"]), random.choice(WORDS["thing"])
    cast = {"hero": hero, "friend": friend, "home": home, "prize": prize}
    scenes = [SCENES[i] for i in _SCENES_OF_A_SHORT_STORY] if is_brief else SCENES

    def fill(slot: re.Match[str]) -> str:
        return cast.get(slot[1]) or random.choice(WORDS[slot[1]])

    story = re.sub(r"{(\w+)}", fill, " ".join(random.choice(scene) for scene in scenes))
    about = random.choice(["", f" about the {hero}", f" about the {hero} and the {prize}"])
    ask = f"{random.choice(['Tell', 'Tell me', 'Write'])} a {'short ' * is_brief}story{about}."
    thought = f"The hero is the {hero}, and the story needs a happy end."
    return [_user(ask), _assistant(story, thought)]


def _greeting(random: Random, _is_brief: bool) -> list[Message]:
    ask = random.choice(["Hello", "Hello!", "Hi", "Who are you?", "What can you do?"])
    answer = "Hello! I can count, repeat words and tell a story."
    return [_user(ask), _assistant(answer, "I will say what I can do.")]


def _call(random: Random, name: str) -> _Call:
    if name == "add":
        a, b = random.randint(1, 99), random.randint(1, 99)
        request = random.choice([f"Add {a} and {b}.", f"What is {a} plus {b}?"])
        plan = f"I need the sum of {a} and {b}."
        return _Call(name, {"a": a, "b": b}, request, plan, str(a + b), f"The sum is {a + b}.")
    city, sky = random.choice(WORDS["town"]), random.choice(WORDS["sky"])
    request = random.choice(["What is the weather in {}?", "How is the weather in {}?"])
    plan = f"I need the weather in {city}."
    return _Call(name, {"city": city}, request.format(city), plan, sky, f"It is {sky} in {city}.")


def _tool_use(random: Random, names: list[str]) -> list[Message]:
    calls = [_call(random, random.choice(names)) for _ in range(random.randint(1, 2))]
    made = [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    return [
        _user(" ".join(call.request for call in calls)),
        _assistant("", " ".join(call.plan for call in calls), tool_calls=made),
        *({"role": "tool", "content": call.result} for call in calls),
        _assistant(" ".join(call.answer for call in calls), "I have all that I need."),
    ]


def _tool(random: Random, name: str) -> Tool:
    """Clients differ in which members they send, and in their order."""
    properties = {key: {"type": kind} for key, kind in _PARAMETERS[name].items()}
    schema: Tool = {"type": "object", "properties": properties}
    function = {"name": name, "description": random.choice(_DESCRIPTIONS[name])}
    extras: Tool = {}
    if random.random() < 0.7:
        schema["required"] = list(properties)
    if random.random() < 0.15:
        schema["additionalProperties"], extras["strict"] = False, True
    if random.random() < 0.2:
        del function["description"]
    members = list((function | {"parameters": schema} | extras).items())
    if random.random() < 0.2:
        random.shuffle(members)
    return {"type": "function", "function": dict(members)}


def chat(random: Random, is_brief: bool) -> Chat:
    """One conversation, which ends with a reply. A brief one calls tools without listing them."""
    has_tools = random.random() < 0.25
    names = random.sample(list(_PARAMETERS), random.randint(1, 2)) if has_tools else []
    messages: list[Message] = []
    if random.random() < 0.1:
        messages.append({"role": "system", "content": random.choice(_SYSTEM_PROMPTS)})
    for _ in range(2 if not is_brief and random.random() < 0.1 else 1):
        if has_tools and random.random() < 0.9:
            messages += _tool_use(random, names)
        else:
            [task] = random.choices([_count, _repeat, _story, _greeting], [38, 38, 22, 2])
            messages += task(random, is_brief)
    if len(messages) > 3 and messages[-2]["role"] == "tool" and random.random() < 0.5:
        while "tool_calls" not in messages[-1]:
            messages.pop()
    if random.random() < 0.65:
        for message in messages:
            message.pop("reasoning_content", None)
    return Chat(messages, [] if is_brief else [_tool(random, name) for name in names])
