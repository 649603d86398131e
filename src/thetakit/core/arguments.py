"""Messages are written with the command line's flags. In Python they name the arguments instead."""

import re

_RENAMED = {"set": "settings", "term": "terms"}
_SWITCHES = ("overwrite", "resume", "robustness", "regression", "implicit", "header", "frequency_weights")
# Words that follow a flag as its value, and not as the rest of the sentence.
_CHOICES = {
    "model": r"auto|hinge|logistic|perceptron|linear|poisson|glm|gam|fastnet|pretrained|mlp|p?mf|fm|als|ease|gru|lstm",
    "final": "refit|average",
    "resize": "crop|pad|stretch",
    "device": "auto|cpu|cuda|mps",
    "task": "classification|multilabel|regression",
    "threshold": r"f[\d.]*\d|(?:precision|recall)=[\d.]*\d",
    "encoding": r"cp\d+|gbk|utf-\d+",
    "gaps": "zero|repeat",
    "aggregate": "sum|mean|count",
    "every": "minute|hour|day|week|month|quarter|year",
    "pages": "first|channels",
    "subfolders": "groups|classes|ignore",
    "letter_case": "keep|ignore",
    "decimal": "point|comma",
}
_NUMBER = r"-?\d+(?:\.\d+)?(?![\w=])"
# Quoted text is the user's own, and a command stays a command.
_PARTS = re.compile(
    r"""(?P<verbatim>(?<!\w)'[^'\n]*'|"[^"\n]*"|`[^`\n]*`|thetakit [a-z]+ RUN[^.\n]*)"""
    r"|(?<![\w/.-])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/-])"
)


def with_arguments(message: str) -> str:
    """`--test-fraction 0` as `test_fraction=0`, `--set alpha=1` as `settings={"alpha": 1}`, and so on."""
    pieces, done = [], 0
    for part in _PARTS.finditer(message):
        if part["verbatim"] or part.start() < done:
            continue
        argument, length = _argument(part["flag"].replace("-", "_"), message[part.end() :])
        pieces += [message[done : part.start()], argument]
        done = part.end() + length
    return "".join([*pieces, message[done:]])


def _argument(name: str, rest: str) -> tuple[str, int]:
    """The argument, with its value if `rest` starts with one, and how much of `rest` that value took."""
    if name.removeprefix("no_") in _SWITCHES:
        return f"{name.removeprefix('no_')}={not name.startswith('no_')}", 0
    if name == "set" and (setting := re.match(r" (\w+)=([\w.-]*\w)", rest)):
        value = setting[2] if re.fullmatch(_NUMBER, setting[2]) else f'"{setting[2]}"'
        return f'settings={{"{setting[1]}": {value}}}', setting.end()
    if number := re.match(f" ({_NUMBER})", rest):
        return f"{name}={number[1]}", number.end()
    if name in _CHOICES and (choice := re.match(rf" ({_CHOICES[name]})\b", rest)):
        return f'{name}="{choice[1]}"', choice.end()
    return f"`{_RENAMED.get(name, name)}`", 0
