"""Sections that show pictures: suspect labels, mistakes, evidence and leaks."""

from thetakit.evaluation.predictions import HeldOut, label_text
from thetakit.io.images.picture import Shape
from thetakit.kinds.images.review.examples import label_name, place, unpacked, worst_first
from thetakit.kinds.images.review.record import Example, Review, Suspects
from thetakit.report.blocks import Block, Gallery, Picture, Section, Table, Text

_MOST_MISTAKES_LISTED = 30
# Pictures smaller than this have no detail that a large tile would bring out.
_SMALLEST_LARGE = 100


def gallery(pictures: list[Picture], heading: str = "") -> Gallery:
    return Gallery(pictures, heading, large=any(max(one.pixels.shape[:2]) >= _SMALLEST_LARGE for one in pictures))


def map_legend(shape: Shape) -> str:
    margin = " Any dark margin was cropped off before the model saw the picture." if shape.resize == "crop" else ""
    return (
        "Orange marks the parts that counted most for the predicted class, or that raised a predicted number. All maps "
        f"share one scale, so a faint one means that no part stood out.{margin} Orange on the background suggests that "
        "the model has learnt the setting and not the subject."
    )


def suspect_labels(suspects: Suspects | None, remark: str = "") -> Section:
    title = "Labels to check"
    if suspects is None:
        return Section(title, [])
    if not suspects.likely:
        note = (
            f"None of the {len(suspects.ids):,} labels looks wrong. suspects.csv ranks them all by their doubt, and "
            "thetakit label DATA lets you go through them."
        )
        return Section(title, [Text(note)])
    which = "" if len(suspects.shown) == suspects.likely else f" These {len(suspects.shown)} are the most doubtful."
    note = (
        f"Of {len(suspects.ids):,} labels, {suspects.likely:,} {'looks' if suspects.likely == 1 else 'look'} wrong to "
        f"a fit that never saw the picture.{which} A hard picture can look like a wrong label, so decide by eye: "
        "to keep, change or exclude each, run thetakit label DATA and open Review. suspects.csv ranks them all. "
        f"{remark}"
    )
    pictures = [
        Picture(
            unpacked(one.content), f"Labelled {one.label}, looks like {one.said}", f"score {one.score:.2f}\n{one.id}"
        )
        for one in suspects.shown
    ]
    return Section(title, [Text(note.strip()), gallery(pictures)])


def mistakes(review: Review, test: HeldOut | None) -> Section:
    if test is None or (worst := review.mistakes) is None:
        return Section("Mistakes", [])
    regression = test.predictions.classes is None
    title = "Largest misses" if regression else "Most confident mistakes"
    if not worst.count:
        return Section(title, [Text("The model made no mistake on the held-out pictures.")])
    pictures = [Picture(unpacked(one.content), _claim(one), _caption(one)) for one in worst.shown]
    if regression:
        return Section(title, [Text("The held-out pictures whose numbers were missed by the most."), gallery(pictures)])
    if len(pictures) == worst.count:
        return Section(title, [Text("All its mistakes on the held-out pictures."), gallery(pictures)])
    note = f"The first {len(pictures)} of its {worst.count:,} mistakes on the held-out pictures. The table goes on."
    return Section(title, [Text(note), gallery(pictures), _further_mistakes(test, len(pictures))])


def _further_mistakes(test: HeldOut, shown: int) -> Block:
    further = worst_first(test)[shown:]
    listed = test.take(further[:_MOST_MISTAKES_LISTED])
    predictions = listed.predictions
    labels, said = (label_text(its, predictions.classes) for its in (listed.truth, predictions.predicted))
    rows = [
        [place(name), label_name(label), label_name(answer), f"{confidence:.0%}"]
        for name, label, answer, confidence in zip(listed.ids, labels, said, predictions.confidence(), strict=True)
    ]
    caption = ""
    if left := len(further) - len(rows):
        caption = f"There are {left:,} more. A run's predictions.csv has all of its own test pictures."
    return Table(["Picture", "Labelled", "Said", "Sure"], rows, caption, left=3)


def evidence(review: Review, shape: Shape) -> Section:
    title = "Where the model looked"
    shown = () if review.mistakes is None else review.mistakes.shown
    pictures = [Picture(unpacked(one.evidence), _claim(one), one.id) for one in shown if one.evidence is not None]
    if not pictures:
        return Section(title, [])
    note = f"The first {len(pictures)} again. {map_legend(shape)} The command thetakit explain maps any picture."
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
