"""The table of commands. A command is a line here, and the folder of its name, which holds:

    options.py   NameSettings, which `--help` reads, so it imports nothing heavy
    run.py       name(*arguments, settings)
    result.py    NameResult
    page.py      summary(result), and if it has any, figures(result, brief) and documents(result)

The command line, the Python function and their help are all made from those. After a change, run tools/make_docs.py.
"""

import importlib
from dataclasses import dataclass
from types import ModuleType

from dfonnx.options.shared import RunSettings

EVERYDAY = "Every day: is this export still my model?"
PREPARE = "Prepare: is my model read correctly?"
FIND = "Find faults: where does it go wrong?"
MEND = "Mend: can it be made better?"


@dataclass(frozen=True)
class Command:
    group: str  # its heading in --help
    question: str
    result_of: str | None = None  # another command, whose result and page it has
    package: str = "dfonnx.commands"


COMMANDS = {
    "inspect": Command(EVERYDAY, "What input, task, layers and maps does it have?"),
    "gate": Command(EVERYDAY, "May this model ship?"),
    "compare": Command(EVERYDAY, "Where does a quantized or converted model diverge?"),
    "requantize": Command(EVERYDAY, "Can my quantized model get its accuracy back?"),
    "dump": Command(EVERYDAY, "Which exact inputs should my device run?"),
    "demo": Command(PREPARE, "What does this tool do? Try it on a bundled model."),
    "init": Command(PREPARE, "Which preprocessing does my model need?"),
    "expose": Command(PREPARE, "Write the model with its feature maps as outputs.", result_of="inspect"),
    "slices": Command(FIND, "Which kinds of image fail, and is there a shortcut?"),
    "scan": Command(FIND, "Which feature maps are vulnerable, and to what?"),
    "select": Command(FIND, "Which inputs should I label first?"),
    "coverage": Command(FIND, "How much of the model does my test set exercise?"),
    "adequacy": Command(FIND, "Would my test set notice a damaged model?"),
    "fuzz": Command(FIND, "Which small, harmless changes break it?"),
    "replay": Command(FIND, "Do a fuzz run's failures still fail?"),
    "attack": Command(FIND, "Can one map be driven to break a prediction?"),
    "drift": Command(FIND, "Has my data changed, and how well does the model do on it?"),
    "repair": Command(MEND, "Write the same graph with more robust weights."),
    "adapt": Command(MEND, "Write the same graph, realigned to my data without labels."),
}


def module_of(command: str, file: str) -> ModuleType:
    return importlib.import_module(f"{COMMANDS[command].package}.{command}.{file}")


def settings_of(command: str) -> type[RunSettings]:
    kind: type[RunSettings] = getattr(module_of(command, "options"), f"{command.title()}Settings")
    return kind
