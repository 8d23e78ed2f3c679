"""Short samples of prose, code and several scripts, from which longer texts are made."""

PROSE = """\
The ferry left the harbour twenty minutes late, because nobody could find the second engineer.
By the time it rounded the lighthouse, the wind had shifted and most passengers had gone below.
"I don't suppose you've brought the timetable," said Margaret, without looking up from her notebook.
Her brother hadn't, but he remembered that the last bus to the village went at 6:45.
In 1987 the island had 2,340 inhabitants; today there are fewer than 900, and one school.

Researchers who study coastal erosion visit every spring to measure how far the cliffs have moved.
Their latest report, published in March, estimates a loss of 1.3 metres a year (about four feet).
The council's answer was a committee, which has so far produced minutes, a logo and no decisions.
It's easy to laugh, although the alternatives are expensive and the budget is only $48,000.
Should the road be rebuilt inland, or is it wiser to let the northern farms go?

To make the bread, dissolve the yeast in warm water and leave it until a thin foam appears.
Add flour gradually, knead for ten minutes, and cover the bowl with a damp cloth overnight.
We'll know by morning whether it has risen: a well-made dough springs back when it is pressed.
Meanwhile the government announced that interest rates would remain unchanged until September.
Analysts had expected a cut of 0.25%, and shares in construction companies fell sharply.

The orchestra rehearsed the slow movement again — quieter this time, with the strings muted.
“They’re listening to each other at last,” the conductor told a journalist afterwards.
Outside, children were dragging branches across the playground to build something enormous.
What it was meant to become, none of them could say, but everyone agreed it needed a roof.
"""

CODE = """\
def read_inventory(path: Path, *, strict: bool = False) -> dict[str, int]:
    \"\"\"Count the items in each warehouse, skipping damaged records.\"\"\"
    totals = collections.defaultdict(int)
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        if not line or line.startswith("#"):
            continue
        try:
            warehouse, quantity = line.rsplit(",", maxsplit=1)
        except ValueError as error:
            raise RecordError(f"line {number}: expected two columns") from error
        totals[warehouse.strip()] += int(quantity)
    return dict(sorted(totals.items(), key=lambda item: -item[1]))

static inline uint32_t ring_push(struct ring_buffer *ring, const void *payload, size_t length) {
\tif (ring->capacity - ring->used < length) return RING_OVERFLOW; /* caller retries */
\tmemcpy(&ring->storage[ring->head & 0x3FFF], payload, length);
\tring->head += length; ring->used += length;
\treturn 0;
}

export async function fetchForecast({ latitude, longitude }, retries = 3) {
  const response = await fetch(`/api/v2/forecast?lat=${latitude}&lon=${longitude}`);
  if (!response.ok && retries > 0) return fetchForecast(arguments[0], retries - 1);
  return (await response.json()).hourly.map((entry) => entry.temperature * 1.8 + 32);
}
{"station": "north-pier", "readings": [12.75, -3.5e-2, 1048576], "calibrated": true}
SELECT customer_id, SUM(amount) AS total FROM invoices WHERE issued >= '2021-04-01' GROUP BY 1;
"""

# One language a line.
SCRIPTS = """\
Паром вышел из гавани с опозданием, и почти все пассажиры спустились вниз, чтобы согреться.
Το πλοίο έφυγε αργά από το λιμάνι και οι περισσότεροι επιβάτες κατέβηκαν στο σαλόνι.
غادرت العبّارة الميناء متأخرة عشرين دقيقة، ونزل معظم الركاب إلى الأسفل بحثاً عن الدفء.
המעבורת יצאה מהנמל באיחור, ורוב הנוסעים ירדו למטה כדי להתחמם.
नौका बंदरगाह से बीस मिनट देर से निकली और ज़्यादातर यात्री नीचे चले गए।
เรือข้ามฟากออกจากท่าช้าไปยี่สิบนาที ผู้โดยสารส่วนใหญ่จึงลงไปชั้นล่าง
渡轮晚了二十分钟才离开港口，因为谁也找不到轮机员。绕过灯塔的时候，大多数乘客已经下到船舱里了。
フェリーは二十分遅れて港を出た。灯台を回るころには、ほとんどの乗客が船室に降りていた。
여객선은 이십 분 늦게 항구를 떠났고, 승객들은 각자 따뜻한 선실로 내려갔다.
Chuyến phà rời bến muộn hai mươi phút, và hầu hết hành khách đã xuống khoang dưới.
Die Fähre verließ den Hafen verspätet, während die Fahrgäste über Rückfahrkarten stritten.
Le bac a quitté le port très en retard : « où est passé le mécanicien ? » 🙂 ⛴️ 🌊
"""
