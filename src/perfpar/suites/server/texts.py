"""What a server is asked. No two prompts begin alike, so that none leans on another's cache."""

from perfpar.originals.texts import MAIN, OTHER
from perfpar.suites.server.replies import Chat

LONG = MAIN
ASIDE = OTHER

# Open-ended, since a fault shows only where the best two tokens lie close.
OPENINGS = (
    "Nobody in the village could remember who had planted the",
    "Three things to check before you buy a used bicycle:",
    "def merge_intervals(intervals):\n",
    "When the lights came back on, Marta saw that",
    "In 1854 the river changed its course, and",
    "Dear neighbours,\n\nAs some of you know,",
    "Le marché du samedi est connu pour",
    "Compared with a heat pump, a gas boiler",
    "My grandfather kept bees, and he always said",
    "Q: Why is the sea salty?\nA:",
    "Review: this kettle looks good, but",
    "Every spring the museum",
)

# Chat models, too, have many ways to go on from these.
OPEN_ENDED = (
    "A poem about rust:",
    "Describe an alien meal:",
    "Write a strange poem. The moon",
    "Insult a teapot in rhyme:",
    "Write wild lyrics:",
    "Describe a dream: I was",
    "Ten random words: velvet,",
)

CHATS: tuple[Chat, ...] = (
    (("user", "Who are you, and what can you do?"),),
    (("system", "Answer like a sailor."), ("user", "Describe a city.")),
    (("user", "Name a fruit."), ("assistant", "A plum."), ("user", "Tell me more about it.")),
    (("user", "Invent a name for a café.\n\nSay why."),),
)

# Replies to these tend to hold characters that take several tokens.
WIDE = (
    "😀🎉 😀🎉 😀🎉 😀🎉 😀🎉",
    "日本語の文章です。これは",
    "Copy this: 鱻龘靐 鱻龘靐 鱻龘靐 鱻龘靐",
    "Ελληνικά: η θάλασσα είναι",
)

# Of mixed lengths, so that a batch needs padding.
EMBEDDED = (
    "Tides",
    MAIN,
    "Où est la Fähre? 日本語, CAPITALS, naïve café 😀",
    "def f(x):\n\treturn x ** 2  # 3.14159",
    OTHER[:120],
)

# Replies to these tend to end by themselves.
BRIEF = ("Say hello.", "What is 2 + 2?", "Thank you, goodbye!")

STORY = "Tell a very long story. Once upon a time, in a small town by the sea, there lived"
