"""Finding credentials, so that those in a folder's files, or in a tool's error, are not sent to a model."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

VERSION = "2"  # part of the cache's key: raise it when `in_text` changes

_SETTINGS = ("", ".cfg", ".cnf", ".conf", ".config", ".ini", ".json", ".properties", ".toml", ".xml", ".yaml", ".yml")
_SCRIPTS = (".bash", ".bat", ".cmd", ".ps1", ".sh", ".zsh")
_DATA = (*_SETTINGS, ".bak", ".csv", ".txt")
# Translations are kept as settings are, but their "password" is the word on a form.
_TRANSLATION = re.compile(
    r"""
      (.*/)?(locales?|i18n|l10n|lang|translations?)/([^/]+/)?[^/]+
    | (.*/)?(messages[._])?(ar|cs|da|de|en|es|fi|fr|he|it|ja|ko|nl|pl|pt|ru|sv|tr|zh)([-_][a-z]{2})?\.\w+
    """,
    re.VERBOSE,
)

_NAME = re.compile(
    r"""
      id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).* | ssh_host_.*_key
    | .*\.env(rc)? | .*\.env\.(?!(example|sample|template|dist|md|[jt]s|d\.ts|py)$).*
    | env\.(local|dev|development|staging|prod|production)
    | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|secrets?|token)(\.bak|\.old)?
    | .*\.(tfvars|tfstate)(\.json|\.backup)?
    | (.*[._])?(netrc|pgpass|htpasswd|npmrc|pypirc|git-credentials|kubeconfig)
    """,
    re.VERBOSE,
)
# For data alone: `secrets.py` and `credentials.md` are about credentials, and `secrets.yaml` has them.
_DATA_STEM = re.compile(
    r"""
      (.*[-_.])?(credentials?|creds|secrets|passwords?|passwd|(api|access|private|secret)[-_]?keys?)(\.\w+)?
    | (.*[-_.])?(service[-_]?account|client[-_]secret|kubeconfig).*
    | ((access|api|auth|refresh)[-_])?token
    """,
    re.VERBOSE,
)

# Each opens with fixed text, which makes it quick to look for.
_SHAPES = {
    "a private key": [
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\"'+,#>])*+[A-Za-z0-9+/]{3}",
        r"---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\s",
        r"LS0tLS1CRUdJTi[\w+/]{0,16}(?:UFJJVkFURSBLRV|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW)",  # the first, in base64
        r"PuTTY-User-Key-File-\d: ",
        r"AGE-SECRET-KEY-1[A-Z0-9]{50}",
    ],
    "an access token": [
        r"A[KS]IA(?<!\w{5})[A-Z0-9]{16}\b",  # AWS
        r"AIza(?<!\w{5})[\w-]{35}(?![\w+/-])",  # Google
        r"gh[pousr]_[A-Za-z0-9]{30}",
        r"github_pat_\w{30}",
        r"glpat-[\w-]{20}",
        r"xox[abeprs]-\d[\w-]{10}",  # Slack
        r"hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
        r"sk-(?<![\w-]{4})(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{20})",  # model providers
        r"k_live_[A-Za-z0-9]{16}",  # Stripe
        r"hf_[A-Za-z0-9]{34}",
        r"npm_[A-Za-z0-9]{36}",
        r"pypi-AgE[\w-]{50}",
        r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
        r"eyJ(?<![\w-]{4})[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{20}",  # a signed JSON web token
    ],
}
_IN_ADDRESS = re.compile(r"://[^\s:/@]*+:([^\s/@]++)@")
_IN_HEADER = re.compile(r"Authorization[\"']?: *[\"']?(?:Bearer|Basic) ([\w.+/=-]+)")
_ASSIGNED = re.compile(
    r"""
    (?P<name>pass(?:word|wd|phrase)|_pass|pwd|secret|token|"auth"
      |(?:api|access|secret|private|account|signing|encryption|master|client)[-_]?key(?:[-_](?:base|data))?)
    (?P<sign>
        ["']?\]?[ \t]*(?:=>|[:=>])[ \t]*             # password = x, "password": x, <password>x
      | ["'],[ \t]*(?=["'][^"'\n]{4,200}["'][ \t]*\))  # define("password", "x")
      | ["']?\s{1,40}value[=:][ ]?                   # key="password" value="x", and the like in YAML
    )
    (?P<quote>["'])?(?P<value>(?(quote)[^\s"']|[^\s"'<,;]){4,200})(?P<next_word>,?[ ]\w)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A password may open with any sign, so each of these has to have the whole form of what it stands for.
_NO_SECRET = re.compile(
    r"""
      ^[$%@!*&]+([A-Z\d_]+|[A-Za-z_:-]+\d?)([%@]?$|[/.$]|->)             # a variable, or a tag or alias in YAML
    | ^[$%@#]?[{<\[(`] | [$#{]\{ | \{\w*\} | ^[$\w.:>-]+[(\[]            # a template, or a call
    | ^[~.]*[/\\][A-Za-z_.-]+\d*([/\\]|$)                                # a path
    | ^[~^<>=v]*\d{1,3}(\.[\dx*]+)+([-+]|$) | ^(workspace|file|link|npm|github):  # the version of a package
    | (?i: \.\.\. | … | xxx | \*\*\* | your | example | change[-_]?me | placeholder | redacted
         | ^(my|the)?[-_]?(pass(word|wd)?|pwd?|secret|token)$
         | ^(true|false|null|none|string|required|optional|inherit|read|write|latest)$ )
    """,
    re.VERBOSE,
)
_SHORTEST_RANDOM = 12

_MASK = "[credential]"
# The patterns above read only as far as it takes to tell a credential. These find where it ends.
_REST_OF_SHAPE = {"a private key": r"(?s:.*?(?:-{4} ?END [A-Z0-9 ]+-{4,5}|\Z))", "an access token": r"[\w.+/=-]*"}
_WHOLE_IN_ADDRESS = re.compile(r"://[^\s:/@]*+:(?!\d+/)(\S+)@")
_IN_QUERY = re.compile(r"[?&](?:key|sig|signature)=([^&\s'\"]+)", re.IGNORECASE)
_IN_COMMAND = re.compile(r"--(?:[a-z]+-){0,3}(?:password|secret|token|api-key)(?:', '| )([^\s']+)")
_REST_OF_WORD = re.compile(r"[^\s\"'<,;]*")
_REST_OF_QUOTE = re.compile(r"[^\n\"']*")


def by_name(path: Path) -> bool:
    name = Path(path.name.lower())
    if _NAME.fullmatch(name.name):
        return True
    return name.suffix in _DATA and (path.parent.name == "secrets" or bool(_DATA_STEM.fullmatch(name.stem)))


def is_settings(path: Path) -> bool:
    """Whether any value given to a password in this file is one. Code and prose also hold variables and examples."""
    return path.suffix.lower() in _SETTINGS + _SCRIPTS and not _TRANSLATION.fullmatch(path.as_posix().lower())


def in_text(text: str, *, in_settings: bool) -> str | None:
    """What kind of credential the text of a file seems to hold, if any."""
    for kind, shapes in _SHAPES.items():
        if any(re.search(shape, text) for shape in shapes):
            return kind
    if not all(_NO_SECRET.search(password) for password in _IN_ADDRESS.findall(text)):
        return "an address with a password"
    if any(_looks_random(token) and not _NO_SECRET.search(token) for token in _IN_HEADER.findall(text)):
        return "an access token"
    if any(_is_secret(assigned, in_settings) for assigned in _ASSIGNED.finditer(text)):
        return "a password or a key"
    return None


def masked(text: str) -> str:
    """The text with a label in place of each credential. For an error's message, where a false alarm costs little."""
    return mask_spans(text, _spans(text), _MASK)


def mask_spans(text: str, spans: Iterable[tuple[int, int]], mask: str) -> str:
    """Spans that overlap get one mask."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], mask]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for kind, shapes in _SHAPES.items():
        for shape in shapes:
            for found in re.finditer(shape + _REST_OF_SHAPE[kind], text):
                yield found.span()
    for pattern in (_WHOLE_IN_ADDRESS, _IN_QUERY, _IN_HEADER, _IN_COMMAND):
        for found in pattern.finditer(text):
            yield found.span(1)
    for reading in (text, text.replace("&", ";")):  # an ampersand may be in a password, or end a URL's parameter
        for assigned in _ASSIGNED.finditer(reading):
            ending = _REST_OF_QUOTE if assigned["quote"] else _REST_OF_WORD
            if _is_secret(assigned, in_settings=True) and (rest := ending.match(reading, assigned.end("value"))):
                yield assigned.start("value"), rest.end()


def _is_secret(assigned: re.Match[str], in_settings: bool) -> bool:
    name, value = assigned["name"], assigned["value"]
    if _NO_SECRET.search(value):
        return False
    if _looks_random(value):
        return True
    if name.lower() in ("token", '"auth"') or _opens_a_sentence(assigned):  # a tokenizer has tokens too
        return False
    if in_settings:
        return True
    # In code, a constant is a setting too, unless it only names something, as RESET_PASSWORD = "reset_password" does.
    is_constant = name.isupper() and assigned["quote"] is not None
    return is_constant and name.lower() not in value.lower()


def _opens_a_sentence(assigned: re.Match[str]) -> bool:
    """More words may also follow in a quoted passphrase, or in a command such as `PASSWORD=walrus ./run`."""
    if not assigned["next_word"]:
        return False
    is_capitalised = assigned["value"].isalpha() and assigned["value"].istitle()
    return is_capitalised or (assigned["sign"].endswith(" ") and not assigned["quote"])


def _looks_random(value: str) -> bool:
    """Digits among its letters tell it from a word, or from a name in a program."""
    return len(value) >= _SHORTEST_RANDOM and bool(re.search(r"\d[^\d_.]*[a-zA-Z]|[a-zA-Z][-_]?\d{3}", value))
