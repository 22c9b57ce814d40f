"""What generated articles are about: eight categories, each with three topics."""

from dataclasses import dataclass

SUBJECTS_PER_TOPIC = 3


@dataclass(frozen=True)
class Category:
    """A section of the news, and the people who appear in its stories."""

    experts: str
    public: str
    companion: str  # a category that its readers also click, though their history does not show it


@dataclass(frozen=True)
class Topic:
    """What a reader can like. Each of its subjects is one entity, and has several phrases."""

    category: str
    name: str
    subjects: list[str]  # with commas between a subject's phrases
    remarks: list[str]  # sentences for summaries

    def phrases(self, subject: int) -> list[str]:
        """Return the ways in which a headline can name one subject."""
        return self.subjects[subject].split(", ")


CATEGORIES = {
    "sports": Category(experts="coaches", public="fans", companion="weather"),
    "finance": Category(experts="economists", public="savers", companion="culture"),
    "food": Category(experts="chefs", public="food lovers", companion="health"),
    "health": Category(experts="doctors", public="patients", companion="science"),
    "science": Category(experts="scientists", public="students", companion="finance"),
    "travel": Category(experts="tour guides", public="travellers", companion="food"),
    "culture": Category(experts="critics", public="audiences", companion="sports"),
    "weather": Category(experts="forecasters", public="residents", companion="travel"),
}

TOPICS = [
    Topic(
        category="sports",
        name="football",
        subjects=[
            "the football cup final, the football derby, football play-offs, the football league",
            "penalty shoot-outs, football referees, modern goalkeeping, the offside rule",
            "football transfers, football academies, women's football, non-league football",
        ],
        remarks=[
            "Gates are up at most grounds, and the smaller clubs want their share.",
            "The season has ten matches to run, and little is settled.",
            "A crowded fixture list has left even the deepest squads short.",
            "Away from the pitch, the argument is mostly about money.",
        ],
    ),
    Topic(
        category="sports",
        name="tennis",
        subjects=[
            "the tennis open, the tennis semi-finals, five-set tennis, tennis tie-breaks",
            "clay-court tennis, grass-court tennis, indoor tennis, public tennis courts",
            "doubles tennis, the tennis rankings, junior tennis, wheelchair tennis",
        ],
        remarks=[
            "Rallies are getting longer, and so are careers.",
            "Three of the top eight seeds have already gone home.",
            "Clubs report waiting lists for the first time in a decade.",
            "Slower balls and lighter rackets have changed how points are won.",
        ],
    ),
    Topic(
        category="sports",
        name="cycling",
        subjects=[
            "the mountain cycling stage, the cycling time trial, road cycling, cycling sprints",
            "track cycling, the new velodrome, cycling's hour record, the cycling relay",
            "bicycle racing teams, amateur cycling, gravel bike races, junior cycling",
        ],
        remarks=[
            "Races are now won as often in the wind tunnel as on the road.",
            "Forty seconds separate the first five riders.",
            "Entries have doubled, but closing the roads is getting harder.",
            "The smaller teams are looking for sponsors again.",
        ],
    ),
    Topic(
        category="finance",
        name="markets",
        subjects=[
            "falling share prices, technology shares, bank shares, company dividends",
            "bond yields, government bonds, the currency markets, interest rates",
            "the stock market rally, index funds, new stock listings, commodity markets",
        ],
        remarks=[
            "Trading has been thin, and nerves are showing.",
            "A handful of large firms account for most of this year's gains.",
            "Investors are waiting for the next figures on inflation.",
            "Small investors have kept buying while the large funds sell.",
        ],
    ),
    Topic(
        category="finance",
        name="housing",
        subjects=[
            "mortgage rates, first mortgages, fixed-rate home loans, mortgage deposits",
            "rising rents, the rental market, tenants' rights, social housing",
            "house prices, new-build homes, empty homes, the housing shortage",
        ],
        remarks=[
            "Homes are taking three weeks longer to sell than a year ago.",
            "The gap between the cities and the coast keeps widening.",
            "Builders blame planning, and planners blame builders.",
            "For many households, it is now the largest bill by far.",
        ],
    ),
    Topic(
        category="finance",
        name="pensions",
        subjects=[
            "pension funds, workplace pensions, pension fees, lost pension pots",
            "retirement savings, early retirement, retirement income, part-time retirement",
            "the state pension age, pension reform, pension tax relief, the pension gap",
        ],
        remarks=[
            "Small sums put away early still do most of the work.",
            "One worker in three has never opened a statement.",
            "Longer lives are welcome, but someone has to pay for them.",
            "The rules have changed four times in ten years.",
        ],
    ),
    Topic(
        category="food",
        name="baking",
        subjects=[
            "sourdough bread, rye bread, no-knead bread, village bakeries",
            "baking apple pie, sponge cakes, baking with less sugar, fruit tarts",
            "homemade pastry, croissant baking, cinnamon buns, gluten-free baking",
        ],
        remarks=[
            "Time and temperature matter more than any recipe admits.",
            "Small mills are selling more flour than they can grind.",
            "Most of the work is done while the baker sleeps.",
            "All it takes is a hot oven and some patience.",
        ],
    ),
    Topic(
        category="food",
        name="dining",
        subjects=[
            "noodle restaurants, dumpling restaurants, seafood restaurants, vegan restaurants",
            "street food stalls, food markets, late-night dining, the set lunch",
            "restaurant tasting menus, restaurant tipping, restaurant bookings, dining alone",
        ],
        remarks=[
            "Menus are getting shorter, and the queues longer.",
            "The best tables in town are now a long way from its centre.",
            "Kitchens are short of staff and closing earlier.",
            "People are eating out less often, and choosing more carefully.",
        ],
    ),
    Topic(
        category="food",
        name="drinks",
        subjects=[
            "cold-brew coffee, coffee roasting, the perfect espresso, decaf coffee",
            "craft cider, alcohol-free beer, natural wine, small breweries",
            "loose-leaf tea, green tea, herbal tea, iced tea",
        ],
        remarks=[
            "The water makes more difference than the price.",
            "A poor harvest is about to reach the cup and the glass.",
            "Small producers are winning the blind tastings.",
            "Tastes are turning lighter, drier and more local.",
        ],
    ),
    Topic(
        category="health",
        name="sleep",
        subjects=[
            "sleep and insomnia, deep sleep, sleep trackers, screens at bedtime",
            "afternoon naps, teenagers' sleep, sleep and night shifts, the weekend lie-in",
            "treatments for snoring, sleep clinics, sleeping pills, sleep and memory",
        ],
        remarks=[
            "One adult in three wakes up tired on most days.",
            "The trouble often begins long before the light goes out.",
            "Habits seem to count for more than gadgets.",
            "Bedrooms are brighter and noisier than they used to be.",
        ],
    ),
    Topic(
        category="health",
        name="fitness",
        subjects=[
            "strength training, gym workouts, fitness after sixty, interval training",
            "daily exercise, morning runs, swimming for fitness, home workouts",
            "stretching for back pain, yoga classes, warm-up exercises, rest days from exercise",
        ],
        remarks=[
            "The hardest part is still the third week.",
            "Short sessions are easier to keep up than heroic ones.",
            "Parks have become the busiest gyms in town.",
            "Beginners have the most to gain, and the most advice to ignore.",
        ],
    ),
    Topic(
        category="health",
        name="medicine",
        subjects=[
            "flu vaccines, new antibiotics, allergy medicines, medical trials",
            "hospital waiting lists, emergency wards, rural clinics, the nursing shortage",
            "blood pressure pills, prescription charges, cancer screening, local pharmacies",
        ],
        remarks=[
            "Care still depends a good deal on where you live.",
            "Wards are preparing for a busy winter.",
            "A pilot in four clinics is to be widened next year.",
            "Staff say that time is what they lack most.",
        ],
    ),
    Topic(
        category="science",
        name="space",
        subjects=[
            "the next moon landing, reusable rockets, the space station, space debris",
            "a distant comet, passing asteroids, the solar eclipse, the moons of Jupiter",
            "space telescopes, black holes, newborn stars, the search for planets",
        ],
        remarks=[
            "The first data took years to gather, and will take longer to read.",
            "Launches are cheaper than ever, and the sky is getting crowded.",
            "Amateurs with garden telescopes are playing their part.",
            "Each answer so far has raised two new questions.",
        ],
    ),
    Topic(
        category="science",
        name="wildlife",
        subjects=[
            "migrating whales, seal colonies, wild salmon, coral reef wildlife",
            "wild beavers, urban foxes, returning wolves, wild bees",
            "nesting seabirds, barn owls, bird migration, wetland birds",
        ],
        remarks=[
            "Volunteers have been keeping count for thirty years.",
            "Given a little room, nature has moved faster than expected.",
            "Tiny tags are showing where the animals really go.",
            "Not all of the neighbours are pleased.",
        ],
    ),
    Topic(
        category="science",
        name="computing",
        subjects=[
            "quantum computers, supercomputers, computer security, data centres",
            "faster microchips, chip factories, low-power computing, computer memory",
            "warehouse robots, household robots, translation software, computer vision",
        ],
        remarks=[
            "What works in the laboratory has yet to work at scale.",
            "The limit is no longer speed, but heat.",
            "Engineers are promising less, and delivering a little more.",
            "The hard part turns out to be what people find easy.",
        ],
    ),
    Topic(
        category="travel",
        name="rail",
        subjects=[
            "overnight trains, high-speed trains, cross-border trains, railway dining cars",
            "scenic railway journeys, mountain railways, steam railways, coastal train routes",
            "cheap rail passes, train fares, reopened rail lines, grand railway stations",
        ],
        remarks=[
            "The journey takes longer, and that is rather the point.",
            "Summer berths sold out within a day.",
            "A new timetable brings three more departures a day.",
            "Booking across a border is still harder than crossing it.",
        ],
    ),
    Topic(
        category="travel",
        name="islands",
        subjects=[
            "island holidays, island hopping, car-free islands, remote island stays",
            "quiet beach resorts, island beaches, seaside guesthouses, winter beach holidays",
            "ferry cruises, island ferries, sailing holidays, island harbour towns",
        ],
        remarks=[
            "Come in September, when the sea is warm and the crowds have left.",
            "Visitors outnumber locals ten to one in high summer.",
            "There is one boat a day, if the wind allows.",
            "The season now runs well into the autumn.",
        ],
    ),
    Topic(
        category="travel",
        name="hiking",
        subjects=[
            "long hiking trails, coastal hikes, forest trails, old pilgrim trails",
            "wild camping trips, mountain huts, lightweight hiking gear, hiking with children",
            "alpine walking tours, hill walking, winter hiking, hiking alone",
        ],
        remarks=[
            "The paths are busier, but an early start still buys solitude.",
            "Most people pack twice what they need.",
            "Volunteers have marked another ninety kilometres.",
            "A paper map remains the one thing that never runs flat.",
        ],
    ),
    Topic(
        category="culture",
        name="film",
        subjects=[
            "the film festival, the film awards, documentary films, short films",
            "summer movie sequels, animated movies, horror movies, film remakes",
            "independent cinemas, open-air cinemas, restored silent films, midnight movies",
        ],
        remarks=[
            "Small budgets are behind the year's boldest work.",
            "Ticket sales are recovering, one weekend at a time.",
            "A new generation is discovering the big screen.",
            "Running times keep growing, and patience does not.",
        ],
    ),
    Topic(
        category="culture",
        name="music",
        subjects=[
            "the jazz revival, folk music, youth orchestras, choral music",
            "stadium rock concerts, music festivals, small music venues, concert tickets",
            "vinyl albums, debut albums, music streaming, record shops",
        ],
        remarks=[
            "The crowd is younger than it has been for years.",
            "Musicians say that touring barely pays for the van.",
            "Much of the best work is being made in spare rooms.",
            "Listeners seem to want something that they can keep.",
        ],
    ),
    Topic(
        category="culture",
        name="books",
        subjects=[
            "crime novels, historical novels, debut novels, translated fiction",
            "the poetry prize, the book fair, children's books, short story collections",
            "second-hand bookshops, public libraries, book clubs, audiobooks",
        ],
        remarks=[
            "Word of mouth still sells more copies than any prize.",
            "Small presses are taking the risks, and the honours.",
            "Print has outlived a good many of its obituaries.",
            "Borrowing is at its highest for twelve years.",
        ],
    ),
    Topic(
        category="weather",
        name="storms",
        subjects=[
            "coastal storms, storm surges, storm defences, the autumn storm season",
            "gale warnings, hurricane winds, storm damage, storm forecasts",
            "thunder and hail, lightning storms, flash floods, torrential rain",
        ],
        remarks=[
            "A deep low is gathering far out to the west.",
            "Harbours have been told to prepare for a rough week.",
            "Warnings now come a full day earlier than they once did.",
            "The ground is already too wet to take much more.",
        ],
    ),
    Topic(
        category="weather",
        name="heat",
        subjects=[
            "the summer heatwave, city heat, hot nights, heat warnings",
            "the long drought, shrinking reservoirs, the dry spring, wildfire weather",
            "record temperatures, warming seas, the humid spell, the autumn heat",
        ],
        remarks=[
            "No real rain is expected for another ten days.",
            "Streets with trees are several degrees cooler than those without.",
            "Farmers have brought the harvest forward by two weeks.",
            "High pressure has settled in, and shows no sign of moving.",
        ],
    ),
    Topic(
        category="weather",
        name="snow",
        subjects=[
            "heavy snowfall, the first snow, mountain snow, the spring snowmelt",
            "black ice and frost, freezing fog, icy roads, late frosts",
            "the coming blizzard, avalanche warnings, the cold snap, snowdrifts",
        ],
        remarks=[
            "Cold air from the north should arrive by the weekend.",
            "Ploughs and gritters are standing by on the high roads.",
            "One degree will decide between a white morning and a wet one.",
            "Winters are shorter now, but no easier to predict.",
        ],
    ),
]
