"""The words of generated headlines, and the tastes planted in them."""

# category -> topic -> subjects
SUBJECTS = {
    "sports": {
        "football": ["the football cup final", "penalty shoot-outs", "football transfers"],
        "tennis": ["the tennis open", "clay-court tennis", "doubles tennis rankings"],
        "cycling": ["the mountain cycling stage", "track cycling records", "bicycle racing teams"],
    },
    "finance": {
        "markets": ["falling share prices", "bond yields", "the stock market rally"],
        "housing": ["mortgage rates", "rising rents", "house prices"],
        "pensions": ["pension funds", "retirement savings", "the state pension age"],
    },
    "food": {
        "baking": ["sourdough bread", "baking apple pie", "homemade pastry"],
        "dining": ["new noodle restaurants", "street food stalls", "restaurant tasting menus"],
        "drinks": ["cold-brew coffee", "craft cider", "loose-leaf tea"],
    },
    "health": {
        "sleep": ["sleep and insomnia", "afternoon naps", "treatments for snoring"],
        "fitness": ["strength training", "daily exercise", "stretching for back pain"],
        "medicine": ["flu vaccines", "hospital waiting lists", "blood pressure pills"],
    },
    "science": {
        "space": ["the next moon landing", "a distant comet", "space telescopes"],
        "wildlife": ["migrating whales", "wild beavers", "nesting seabirds"],
        "computing": ["quantum computers", "faster microchips", "warehouse robots"],
    },
    "travel": {
        "rail": ["overnight trains", "scenic railway journeys", "cheap rail passes"],
        "islands": ["island holidays", "quiet beach resorts", "ferry cruises"],
        "hiking": ["long hiking trails", "wild camping trips", "alpine walking tours"],
    },
    "culture": {
        "film": ["the film festival", "summer movie sequels", "independent cinemas"],
        "music": ["the jazz revival", "stadium rock concerts", "vinyl albums"],
        "books": ["crime novels", "the poetry prize", "second-hand bookshops"],
    },
    "weather": {
        "storms": ["coastal storms", "gale warnings", "thunder and hail"],
        "heat": ["the summer heatwave", "the long drought", "record temperatures"],
        "snow": ["heavy snowfall", "black ice and frost", "the coming blizzard"],
    },
}

# Each wording with its appeal to every reader. Similarity to a history cannot find this.
WORDINGS = {
    "The surprising secret behind {}": 1.0,
    "Five mistakes everyone makes about {}": 0.9,
    "You may be wrong about {}, and here is why": 0.7,
    "In pictures: an astonishing year for {}": 0.5,
    "What comes next for {}?": 0.2,
    "A beginner's guide to {}": 0.0,
    "Readers share their views on {}": -0.2,
    "Opinion: we need to talk about {}": -0.3,
    "Survey finds little change in {}": -0.7,
    "Committee delays its annual report on {}": -1.0,
    "Officials publish revised figures on {}": -1.1,
}

# What may stand before a headline. It has no effect on clicks.
KICKERS = [
    "",
    *(f"{region} edition: " for region in ("North", "South", "East", "West", "City", "Valley")),
    *(f"{time} briefing: " for time in ("Morning", "Midday", "Evening", "Weekend")),
]

# Readers of a category also click its companion, which their history does not show.
COMPANIONS = {
    "sports": "weather",
    "weather": "travel",
    "travel": "food",
    "food": "health",
    "health": "science",
    "science": "finance",
    "finance": "culture",
    "culture": "sports",
}
