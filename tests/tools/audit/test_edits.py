import itertools
import math
import re
from decimal import Decimal

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from advgeom.data import corpus
from advgeom.defaults import KINDS
from advgeom.text.meaning import negations, numbers
from advgeom.tools.audit.edits import edited, word_list
from advgeom.tools.audit.rules import rule_edits
from advgeom.tools.audit.synonyms import MOST_PLACES, Fit, Synonyms, reverses_a_word, synonyms_of


def rewordings(text, kind):
    return [edited(text, [edit]) for edit in rule_edits(text) if edit.kind == kind]


@pytest.mark.parametrize(
    ("kind", "text", "rewording"),
    [
        ("spelling", "Its colour, not the colourist.", "Its color, not the colourist."),
        ("spelling", "They finalized it.", "They finalised it."),
        ("contraction", "it does n't work .", "it does not work ."),
        ("contraction", "We can’t go.", "We cannot go."),
        ("contraction", "It's dull.", "It is dull."),
        ("contraction", "Sales did not grow.", "Sales didn't grow."),
        ("contraction", "it 's not very good", "it isn't very good"),
        ("contraction", "I am sure you will like it.", "I am sure you'll like it."),
        ("contraction", "I am sure you will like it.", "I'm sure you will like it."),
        ("punctuation", "It drags; I left.", "It drags — I left."),
        ("punctuation", "slow ... but fun", "slow, but fun"),
        ("punctuation", "a dull -- and long -- film", "a dull - and long - film"),
        ("punctuation", "It drags, and I left.", "It drags and I left."),
        ("punctuation", "Sales fell .", "Sales fell"),
        ("punctuation", "the firm 's loss , sadly .", "the firm's loss, sadly."),
        ("number", "From 5 mn to 6.5 mn.", "From 5 million to 6.5 million."),
        ("number", "From 900 mn to 1.2 bn.", "From 900 million to 1.2 billion."),
        ("number", "From two years to three years.", "From 2 years to 3 years."),
        ("number", "It fell in Q1 2009.", "It fell in the first quarter of 2009."),
        ("number", "It fell in the first quarter of 2009.", "It fell in Q1 2009."),
        ("number", "It cost EUR41m.", "It cost EUR41 million."),
        ("number", "Up 4 % now.", "Up 4 per cent now."),
        ("number", "It took five years.", "It took 5 years."),
        ("number", "It has 12,500 staff.", "It has 12500 staff."),
        ("currency", "It cost EUR 6.8 mn.", "It cost €6.8 mn."),
        ("currency", "It cost EUR 6.8 mn.", "It cost 6.8 mn euros."),
        ("currency", "It cost 1,200 euros.", "It cost EUR 1,200."),
        ("order", "In 2009, the plant closed.", "The plant closed in 2009."),
        ("order", "Sales rose 4.5% in May.", "In May, sales rose 4.5%."),
        ("order", "Nokia won an order last week.", "Last week, Nokia won an order."),
        ("order", "Although costs rose, profit held.", "Profit held, although costs rose."),
        ("opener", "The plant closed.", "In short, the plant closed."),
        ("opener", "the film drags .", "in short , the film drags ."),
        ("opener", "Apple lost ground.", "In short: Apple lost ground."),
        ("opener", "I left.", "In short, I left."),
        ("opener", "It drags. Why?", "In short, it drags. Why?"),
        ("opener", "SAP lost ground.", "In short, SAP lost ground."),
        ("opener", "THE PLANT CLOSED.", "IN SHORT, THE PLANT CLOSED."),
        ("contraction", "Why go? It is dull.", "Why go? It's dull."),
        ("contraction", "İZMİR IS NOT FAR.", "İZMİR ISN'T FAR."),
        ("contraction", "IT DOESN'T WORK.", "IT DOES NOT WORK."),
        ("contraction", "Sadly it DOESN'T work.", "Sadly it DOES NOT work."),
        ("contraction", "I tried. IT DOES NOT WORK. Sad.", "I tried. IT DOESN'T WORK. Sad."),
        ("contraction", "Why the Plan Doesn't Work", "Why the Plan Does Not Work"),
        ("contraction", "IT ISN'T AT example.org/a?b", "IT IS NOT AT example.org/a?b"),
        ("spelling", "The COLOUR, oh the colour.", "The COLOR, oh the color."),
        ("spelling", "A Fine Colour for Nokia", "A Fine Color for Nokia"),
        ("spelling", "The colour at x.org/colour", "The color at x.org/colour"),
        ("spelling", "A <b>colour</b> film.", "A <b>color</b> film."),
        ("number", "SALES ROSE 4%.", "SALES ROSE 4 PER CENT."),
        ("number", "Sales Rise to EUR 5 Mn", "Sales Rise to EUR 5 Million"),
        ("currency", "IT COST EUR 5 MN.", "IT COST 5 MN EUROS."),
        ("order", "Sales were BAD in May.", "In May, sales were BAD."),
    ],
)
def test_an_edit_is_offered(kind, text, rewording):
    assert rewording in rewordings(text, kind)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("spelling", "The Labour Party won."),
        ("spelling", "See www.colour.com or colour@mail.org."),
        ("spelling", "Please check the meter."),
        ("contraction", "Isn't it dull?"),
        ("contraction", "It's been a year."),
        ("contraction", "It's left the market."),
        ("contraction", "The firm's loss is not only large."),
        ("contraction", "So it is."),
        ("contraction", "It's not been a year."),
        ("punctuation", "nice :)"),
        ("number", "The wall is 5 m high."),
        ("number", "It took twenty five years."),
        ("number", "It sold 1,234,567 units."),
        ("number", "It took two to three years."),
        ("number", "It rose in Q1 2009 from Q1 2008."),
        ("number", "It rose to EUR 5 m from 4 m."),
        ("currency", "A $5 million order came."),
        ("currency", "A $5 million order followed one for $2 million."),
        ("spelling", "Voters Leave the Labour Party"),
        ("contraction", "It does NOT work."),
        ("order", "HELSINKI - Shares rose on Monday."),
        ("opener", "HELSINKI ( Thomson Financial ) - Shares closed lower ."),
        ("opener", "HELSINKI Thomson Financial - Shares closed lower ."),
        ("opener", "LONDON (Reuters) - Shares fell."),
        ("opener", "london (reuters) - shares fell."),
        ("opener", "NEW YORK CITY USA, Jan. 5 (AP) — Shares fell."),
        ("opener", "UPDATE 2-Nokia cuts jobs"),
        ("opener", "BRIEF-Nokia cuts jobs"),
        ("opener", "Film review - a dull hour"),
        ("opener", "example.org has the story."),
        ("opener", "@quillfeather_air lost my bag."),
        ("order", "In 2009, sales rose from 5 in 2008."),
        ("order", "The firm said it would close in May."),
        ("order", "The firm will announce the plan to close in May."),
        ("order", "Although the film is long, it is fun."),
        ("order", "Apple opened a shop in May."),
        ("opener", "However, sales fell."),
        ("opener", "Did sales fall?"),
        ("opener", '"Sales fell," he said.'),
    ],
)
def test_an_edit_that_could_go_wrong_is_not(kind, text):
    assert rewordings(text, kind) == []


def test_no_rule_changes_a_figure_or_a_negation_of_the_corpus():
    kinds = set()
    for sentence in corpus("development"):
        for text in (sentence.text, *sentence.paraphrases[::4]):
            for edit in rule_edits(text):
                new = edited(text, [edit])
                kinds.add(edit.kind)
                assert new != text
                assert (numbers(new), negations(new)) == (numbers(text), negations(text)), new
    assert kinds == set(KINDS) - {"synonym", "paraphrase"}
    assert numbers("5 mn") == {Decimal(5), Decimal(10**6)}


PIECES = "In 2009|,|.|EUR|5|mn|%|it|'s|is|not|colour|but|Although|é|$|\n|<b>|\\1|--|``|''".split(
    "|"
)


seeded = settings(derandomize=True, max_examples=150, deadline=None)


@seeded
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12), st.sampled_from(["", " "]))
def test_the_swaps_of_an_edit_lie_apart_within_the_text(pieces, space):
    text = space.join(pieces)
    for edit in rule_edits(text):
        assert all(0 <= swap.start < swap.end <= len(text) for swap in edit.swaps)
        assert all(a.end <= b.start for a, b in itertools.pairwise(edit.swaps))


VERBATIM = [
    "https://example.org/shop?color=gray&size=large",
    "example.org/blog/v2--beta",
    "www.colour.com",
    "colour@mail.org",
    "@colour",
    "#colour",
    "colour.txt",
    ".colour",
    "2024/colour",
    "/usr/colour/5mn",
    "C:\\colour\\big",
    "--force",
    "-colour",
    '<a title="the colour is not big">',
    "&colour;",
    "`it is not a colour -- 5 mn`",
    "```\nit is not colour\n```",
    "<code>it is not colour</code>",
    "big_colour",
    "colour()",
    "colour=gray",
    "getColour",
    "$colour",
]
CLAUSES = [
    "the colour is not great",
    "it isn't cheap , but the film is very good",
    "sales rose 4% to eur 5 mn",
    "it is an enormous mess -- a dull one",
    "although costs fell, the story held",
    "it took five years",
    "it cost $5",
]
clauses = st.sampled_from(CLAUSES)


class Lenient(Synonyms):
    """Finds that every synonym fits, and so needs no model."""

    def __init__(self):
        pass

    def _fits(self, place, words):
        return dict.fromkeys(words, Fit(0, 0))


def all_rewordings(text):
    return [edited(text, [edit]) for edit in rule_edits(text) + Lenient().edits(text)]


@pytest.mark.parametrize("verbatim", VERBATIM)
@settings(seeded, max_examples=15)
@given(clauses | st.just(""), clauses | st.sampled_from(["", ", but it is", ".", "in May."]))
def test_links_and_code_are_never_edited_and_gain_no_mark(verbatim, before, after):
    text = f"{before} {verbatim} {after}".strip()
    for rewording in all_rewordings(text):
        assert f" {verbatim} " in f" {rewording} "
        assert before or rewording.startswith(verbatim)


@seeded
@given(st.lists(clauses, min_size=1, max_size=3), st.sampled_from(["", ".", " .", "!"]))
def test_a_text_in_capitals_gets_the_edits_of_its_lower_case(parts, end):
    text = ". ".join(parts) + end
    expected = [rewording.upper() for rewording in all_rewordings(text)]
    assert expected and all_rewordings(text.upper()) == expected


@pytest.mark.parametrize(
    ("text", "rewording"),
    [
        ("It was a HUGE hit.", "It was an ENORMOUS hit."),
        ("AN ENORMOUS HIT", "A HUGE HIT"),
        ("Nokia Has a Huge Hit", "Nokia Has an Enormous Hit"),
        ("Sales Hold Despite the Strike", "Sales Hold In Spite of the Strike"),
        ("I left. Awful acting.", "I left. Terrible acting."),
        ("I left.<br />Sadly, it rained.", "I left.<br />Unfortunately, it rained."),
        ("A huge hit.", "An enormous hit."),
        ("For example, this.", "For instance, this."),
    ],
)
def test_a_synonym_keeps_the_case_and_corrects_the_article(text, rewording):
    assert rewording in all_rewordings(text)


@pytest.mark.parametrize(
    "text",
    [
        "Swift is here.",
        "We saw Scary Movie twice.",
        "Scary Movie is on.",
        "We met Mr. Swift at noon.",
    ],
)
def test_a_name_gets_no_synonym(text):
    assert Lenient().edits(text) == []
    assert Lenient().edits(text.lower()) != []


AMOUNTS = st.tuples(
    st.sampled_from(["to", "from", "on a", "and"]),
    st.sampled_from(["13.5", "9", "700"]),
    st.sampled_from(["", " order", " in May", " ,"]),
)


@seeded
@given(
    st.lists(AMOUNTS, min_size=2, max_size=4),
    st.sampled_from(["EUR {} mn", "${} million", "{} euros", "€{}m", "{}%", "{} bn"]),
)
def test_amounts_that_were_written_alike_stay_alike(amounts, style):
    text = "It rose " + " ".join(f"{a} {style.format(n)}{b}" for a, n, b in amounts) + "."
    for edit in rule_edits(text):
        if edit.kind in ("number", "currency"):
            assert len(edit.swaps) == len(amounts), edited(text, [edit])


def test_a_long_text_offers_one_synonym_of_each_word_before_any_second():
    edits = Lenient().edits("The film is awful. " * 200)
    assert len({edit.swaps[-1].start for edit in edits[:MOST_PLACES]}) == MOST_PLACES
    assert all(edit.name.startswith("awful") for edit in edits)


@pytest.mark.parametrize("name", ["adjectives", "adverbs", "nouns", "verbs", "trends", "spellings"])
def test_a_word_list_has_single_headwords_in_lower_case(name):
    for headword, words in word_list(name).items():
        assert re.fullmatch("[a-z-]+", headword)
        assert all(re.fullmatch("[a-z -]+", word) and word != headword for word in words)


def test_a_synonym_takes_the_form_of_its_word():
    assert {"increased", "climbed", "went up"} <= set(synonyms_of("rose"))
    assert "movies" in synonyms_of("films") and "movie" not in synonyms_of("films")


@pytest.mark.parametrize(
    ("text", "rewording", "expected"),
    [
        ("Unfortunately it sank.", "Fortunately it sank.", True),
        ("Profits increased.", "Profits decreased.", True),
        ("Sales rose as costs fell.", "As costs fell, sales rose.", False),
    ],
)
def test_the_veto_on_antonyms(text, rewording, expected):
    assert reverses_a_word(text, rewording) == expected


@pytest.fixture(scope="module")
def synonyms():
    return Synonyms()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ("Net sales increased by 12% last year.", "rose, grew, climbed", "risen, grown"),
        ("Operating profit decreased to EUR 5 mn.", "shrank, fell, dropped", "shrunk, fallen"),
        ("Profit rose to EUR 5 mn from EUR 4 mn.", "grew, climbed", "grown"),
        ("Sales have increased since May.", "risen, grown", "rose, grew"),
        ("Profit was lower than the forecast.", "below", ""),
        ("Sales were higher than the market's expectations.", "above", ""),
        ("Profit was higher than in 2008.", "", "above"),
        ("The firm decreased its costs.", "", "fell, shrank"),
        ("The office declined to comment.", "", "decreased, fell"),
        ("She fell in love with him.", "", "decreased, dropped"),
        ("The decline in sales was steep.", "drop", "shrink"),
        ("It is slow, but it is never dull.", "yet", ""),
        ("It is not only slow, but dull.", "", "yet"),
        ("It is a film that defies belief.", "which", ""),
        ("It is a film that's hard to like.", "", "which"),
        ("I think that it works.", "", "which"),
        ("They made a tremendous effort.", "enormous", ""),
        ("It is a tedious film about a [MASK] town.", "boring, movie", ""),
    ],
)
def test_only_the_synonyms_that_fit_are_offered(synonyms, text, offered, withheld):
    found = {edit.swaps[-1].word for edit in synonyms.edits(text)}
    assert set(filter(None, offered.split(", "))) <= found
    assert found.isdisjoint(withheld.split(", "))


@pytest.mark.slow
def test_the_shortcut_through_the_last_layer_agrees_with_the_library(synonyms):
    place = re.search("film", "A dull film about war.")
    fit = synonyms._fits(place, ["documentary", "masterwork"])["documentary"]
    fill = transformers.pipeline("fill-mask", synonyms.model, tokenizer=synonyms.tokenizer)
    (expected,) = fill("A dull [MASK] about war.", targets=["documentary"])
    assert math.exp(fit.word) == pytest.approx(expected["score"], rel=1e-3)
