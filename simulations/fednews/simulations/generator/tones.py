"""How generated articles are worded, and how much each tone attracts readers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tone:
    """A kind of story. Its texts have gaps for a subject, and for a category's people."""

    appeal: float  # to every reader, so similarity to a history cannot find it
    headlines: list[str]
    closings: list[str]  # sentences that end a summary


TONES = [
    Tone(
        appeal=1.0,
        headlines=[
            "The surprising secret behind {subject}",
            "Revealed: the hidden story of {subject}",
            "The surprising truth about {subject}",
            "Inside the secret world of {subject}",
            "{Experts} reveal a surprising side to {subject}",
            "The hidden cost of {subject}, revealed",
            "The secret that {experts} keep about {subject}",
            "{Subject}: the surprise that nobody saw coming",
        ],
        closings=[
            "We spent a month finding out why.",
            "Those closest to it tell a different story.",
            "Few outsiders have heard the whole of it.",
        ],
    ),
    Tone(
        appeal=0.9,
        headlines=[
            "Five mistakes everyone makes about {subject}",
            "Seven myths about {subject}",
            "Three mistakes that even {experts} make about {subject}",
            "Ten things nobody tells you about {subject}",
            "{Subject}: six myths that refuse to die",
            "The biggest mistake {public} make about {subject}",
            "Four hard lessons from {subject}",
            "Nine things {experts} wish you knew about {subject}",
        ],
        closings=[
            "Here is what to stop believing.",
            "We asked {experts} to set the record straight.",
            "The commonest errors are the easiest to avoid.",
        ],
    ),
    Tone(
        appeal=0.7,
        headlines=[
            "You may be wrong about {subject}, and here is why",
            "Why {experts} were wrong about {subject}",
            "Have we got {subject} all wrong?",
            "Why you should think again about {subject}",
            "Why {experts} are changing their minds on {subject}",
            "What if you are wrong about {subject}?",
            "{Subject}: why the old advice is wrong",
            "Why everyone is suddenly arguing about {subject}",
        ],
        closings=[
            "The evidence points in an unexpected direction.",
            "Even {experts} are having second thoughts.",
            "The usual explanation no longer fits.",
        ],
    ),
    Tone(
        appeal=0.5,
        headlines=[
            "In pictures: an astonishing year for {subject}",
            "{Subject} in twelve remarkable pictures",
            "An extraordinary week for {subject}",
            "In pictures: {subject}, then and now",
            "A remarkable new look at {subject}",
            "{Subject} as never seen before",
            "Photo essay: a close look at {subject}",
            "The astonishing story of {subject}, in pictures",
        ],
        closings=[
            "Our photographers went to see for themselves.",
            "The archive shows how much has changed.",
            "These are the scenes that stayed with us.",
        ],
    ),
    Tone(
        appeal=0.2,
        headlines=[
            "What comes next for {subject}?",
            "Is this a turning point for {subject}?",
            "{Experts} look ahead to a big year for {subject}",
            "What does the future hold for {subject}?",
            "{Subject}: what to watch next",
            "A new chapter for {subject}",
            "Where next for {subject}?",
            "{Public} brace for changes to {subject}",
        ],
        closings=[
            "The next few months should settle it.",
            "We look at three ways that it could go.",
            "Most {experts} expect more change to come.",
        ],
    ),
    Tone(
        appeal=0.0,
        headlines=[
            "A beginner's guide to {subject}",
            "{Subject}, explained",
            "A short guide to {subject}",
            "How to make sense of {subject}",
            "{Subject}: your questions answered",
            "The basics of {subject}, in five minutes",
            "What {public} need to know about {subject}",
            "A brief history of {subject}",
        ],
        closings=[
            "Here is the background, without the jargon.",
            "We start from the beginning.",
            "This is what matters, and what does not.",
        ],
    ),
    Tone(
        appeal=-0.2,
        headlines=[
            "Readers share their views on {subject}",
            "Letters: readers respond on {subject}",
            "{Public} have their say on {subject}",
            "Your stories of {subject}",
            "{Subject}: what our readers told us",
            "{Public} are divided over {subject}",
            "From the postbag: {subject}",
            "Readers and {experts} debate {subject}",
        ],
        closings=[
            "Hundreds of you wrote in, and few agreed.",
            "We print a selection of your replies.",
            "We heard from {public} in every region.",
        ],
    ),
    Tone(
        appeal=-0.3,
        headlines=[
            "Opinion: we need to talk about {subject}",
            "Opinion: time to take {subject} seriously",
            "Editorial: a calmer debate on {subject}",
            "Comment: listen to {public} on {subject}",
            "Opinion: second thoughts on {subject}",
            "Editorial: the long view of {subject}",
            "Comment: enough talk about {subject}",
            "Opinion: a modest plan for {subject}",
        ],
        closings=[
            "It deserves a better argument than it gets.",
            "A little honesty would go a long way.",
            "Waiting is a decision too.",
        ],
    ),
    Tone(
        appeal=-0.7,
        headlines=[
            "Survey finds little change in {subject}",
            "Annual survey shows a steady year for {subject}",
            "Study of {subject} finds no clear trend",
            "Poll of {public} finds mixed views on {subject}",
            "{Subject}: survey confirms earlier findings",
            "Little new in latest study of {subject}",
            "{Experts} report a quiet quarter for {subject}",
            "Survey of {experts} is inconclusive on {subject}",
        ],
        closings=[
            "The results are close to last year's.",
            "The authors call for further study.",
            "The differences are within the margin of error.",
        ],
    ),
    Tone(
        appeal=-1.0,
        headlines=[
            "Committee delays its annual report on {subject}",
            "Review of {subject} is postponed again",
            "Committee extends consultation on {subject}",
            "Working group to report on {subject} next year",
            "Panel of {experts} defers decision on {subject}",
            "Council committee takes note of report on {subject}",
            "{Subject}: inquiry asks for more time",
            "Board adjourns its meeting on {subject}",
        ],
        closings=[
            "No new date has been set.",
            "Members will meet again next quarter.",
            "Written comments are still being accepted.",
        ],
    ),
    Tone(
        appeal=-1.1,
        headlines=[
            "Officials publish revised figures on {subject}",
            "Quarterly statistics on {subject} are released",
            "Agency updates its guidance on {subject}",
            "Officials correct last year's data on {subject}",
            "{Subject}: official figures are restated",
            "Ministry issues technical note on {subject}",
            "Regional data on {subject} revised slightly",
            "Officials adjust how they measure {subject}",
        ],
        closings=[
            "The full tables run to ninety pages.",
            "Officials describe the changes as routine.",
            "A further update is due in six months.",
        ],
    ),
]
