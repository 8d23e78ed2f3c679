"""The texts that models are run on: one that fills the context, and another for after a restart."""

MAIN = """\
The ferry to the outer islands leaves at 6:40 every morning, weather permitting, and for most of \
the winter the weather does not permit. On those days the harbour master chalks a single word on \
the board by the ticket office, and the passengers drift across the road to wait in the bakery. \
Nobody complains much. The crossing is only 23 kilometres, but the tide runs through the sound at \
nearly five knots, and when a westerly wind meets it head on the waves stand up like walls.

Tides are predictable in a way that weather is not. The Moon pulls on the near side of the Earth a \
little more than on the far side, which stretches the oceans into two bulges; as the planet turns \
beneath them, most coasts see high water twice a day, about 12 hours and 25 minutes apart. The Sun \
does the same with a little under half the effect. When the two line up, at new and full moon, the \
range is greatest. Sailors call these spring tides, although they have nothing to do with the \
season.

"So why can't you just print next year's sailings?" a visitor once asked.

"I can print the water," said the harbour master. "It's the air I have trouble with."

Her own tide table comes from a short program, which adds up a handful of cosine waves:

def height(hours, constituents, mean_level=2.85):
    total = mean_level
    for amplitude, period, phase in constituents:
        total += amplitude * math.cos(2 * math.pi * hours / period - phase)
    return round(total, 2)

With four terms it is right to within 30 cm, and with thirty-seven to within the thickness of the \
paint on the gauge. What it cannot know is the pressure: a fall of one hectopascal lifts the sea \
by roughly a centimetre, so a deep depression may add half a metre that appears in no table.

The notice in the waiting room is in three languages. Les départs peuvent être annulés sans \
préavis. Bei Sturm bleibt die Fähre im Hafen. Below that, someone has listed what the islands had \
run out of after the nine-day gale last February:

1. Fresh milk (day 2)
2. Bread, onions and diesel (day 5)
3. Patience (day 6)

When the boat finally sailed, it carried 14 tonnes of groceries, eleven sacks of post, a vet, and \
a piano that had been standing under a tarpaulin on the quay since Christmas. The piano was found \
to be almost in tune. The vet, who had never been to sea before, was not, and had to lie down for \
an hour before he could see to the sheep. He has since bought a house out there, on the grounds \
that it is easier than making the journey back.
"""

OTHER = """\
For a plain loaf, stir 500 g of flour, 10 g of salt and a teaspoon of dried yeast into 350 ml \
of lukewarm water. Cover the bowl and leave it overnight somewhere cool. In the morning, fold the \
dough over itself a few times, let it rise again, and bake it at 230 degrees until the base sounds \
hollow when tapped. Wait an hour before cutting it, if you can.
"""
