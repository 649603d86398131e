"""Sections that show pictures: suspect labels, mistakes, evidence and leaks."""

from thetakit.kinds.images.review.examples import unpacked
from thetakit.kinds.images.review.record import Example, Review, Suspects
from thetakit.report.blocks import Gallery, Picture, Section, Text

MAP_LEGEND = (
    "Orange marks the parts that counted most for the predicted class, or that raised a predicted number. "
    "Any dark margin was cropped off before the model saw the picture. Orange on the background suggests "
    "that the model has learnt the setting and not the subject."
)
# Pictures smaller than this have no detail that a large tile would bring out.
_SMALLEST_LARGE = 100


def gallery(pictures: list[Picture], heading: str = "") -> Gallery:
    return Gallery(pictures, heading, large=any(max(one.pixels.shape[:2]) >= _SMALLEST_LARGE for one in pictures))


def suspect_labels(suspects: Suspects | None, remark: str = "") -> Section:
    title = "Labels to check"
    if suspects is None:
        return Section(title, [])
    if suspects.likely:
        verb = "looks" if suspects.likely == 1 else "look"
        finding = f"Of {len(suspects.ids):,} labels, {suspects.likely:,} {verb} wrong, with a score of a half or more."
    else:
        finding = f"None of the {len(suspects.ids):,} labels looks wrong, which takes a score of a half or more."
    note = (
        f"{finding} These {len(suspects.shown)} are the most doubtful, and suspects.csv ranks them all. Each picture "
        f"was judged by a fit that never saw it. A hard picture can look like a wrong label, so decide by eye. {remark}"
    )
    pictures = [
        Picture(
            unpacked(one.content), f"Labelled {one.label}, looks like {one.said}", f"score {one.score:.2f}\n{one.id}"
        )
        for one in suspects.shown
    ]
    return Section(title, [Text(note.strip()), gallery(pictures)])


def mistakes(review: Review, regression: bool) -> Section:
    title, worst = "Largest misses" if regression else "Most confident mistakes", review.mistakes
    if worst is None:
        return Section(title, [])
    if not worst.count:
        return Section(title, [Text("The model made no mistake on the held-out pictures.")])
    pictures = [Picture(unpacked(one.content), _claim(one), _caption(one)) for one in worst.shown]
    if regression:
        note = "The held-out pictures whose numbers were missed by the most."
    elif len(pictures) < worst.count:
        note = f"The first {len(pictures)} of its {worst.count:,} mistakes on the held-out pictures."
    else:
        note = "All its mistakes on the held-out pictures."
    return Section(title, [Text(note), gallery(pictures)])


def evidence(review: Review) -> Section:
    title = "Where the model looked"
    shown = () if review.mistakes is None else review.mistakes.shown
    pictures = [Picture(unpacked(one.evidence), _claim(one), one.id) for one in shown if one.evidence is not None]
    if not pictures:
        return Section(title, [])
    note = f"The same pictures, from the first. {MAP_LEGEND} The command thetakit explain draws this for any picture."
    return Section(title, [Text(note), gallery(pictures)])


def confused_pairs(review: Review) -> Section:
    galleries = []
    for pair in review.confused:
        first, count = pair.mistakes.shown[0], pair.mistakes.count
        pictures = [Picture(unpacked(one.content), note=_caption(one)) for one in pair.mistakes.shown]
        galleries.append(Gallery(pictures, f"{first.label} taken for {first.said}: {count:,} of {pair.support:,}"))
    return Section("Most confused pairs", galleries)


def leaks(review: Review) -> Section:
    title = "Copies across the split"
    if review.leaks is None:
        return Section(title, [])
    pictures = [
        Picture(unpacked(one.content), "Left out of training" if position % 2 else "Test", one.id)
        for position, one in enumerate(review.leaks.shown)
    ]
    note = (
        f"Test pictures with a copy or a related picture among the others: {review.leaks.count:,}. Those others were "
        "left out of training, so they do not flatter the score."
    )
    return Section(title, [Text(note), Gallery(pictures)])


def _claim(mistake: Example) -> str:
    return f"Said {mistake.said}, labelled {mistake.label}"


def _caption(mistake: Example) -> str:
    return mistake.id if mistake.score is None else f"{mistake.score:.0%} sure\n{mistake.id}"
