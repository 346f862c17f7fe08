"""A command that we do not know, which may use either provider's SDK, or both."""

import re

from timeslip.cli.launch.plan import ANTHROPIC, OPENAI, Plan
from timeslip.cli.launch.settings import here_and_above
from timeslip.errors import InvalidInput

# The SDK's own variable, and then those that LiteLLM, LangChain and aider read.
_VARIABLES = {
    OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ANTHROPIC: ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
}


def arrange(plan: Plan) -> None:
    for usual, names in _VARIABLES.items():
        # If one is set, no other is added: it might outrank that one, and take its key to the provider's own host.
        urls = {name: plan.inherited[name] for name in names if plan.inherited.get(name)}
        if not urls:
            _refuse_to_outrank_dotenv(names)
            urls = {names[0]: usual}
        for name, url in urls.items():
            plan.variables[name] = plan.in_place_of(url)


def _refuse_to_outrank_dotenv(names: tuple[str, ...]) -> None:
    """A program that loads `.env` would take its key from there, and its base URL from us."""
    assignment = re.compile(rf"^[ \t]*(?:export +)?({'|'.join(names)}) *= *['\"]?http", re.MULTILINE)
    for folder in here_and_above():
        path = folder / ".env"
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:  # the program cannot read it either
            continue
        if found := assignment.search(text):
            raise InvalidInput(f"{path} sets {found[1]}, which the command may or may not load: export the one to use")
