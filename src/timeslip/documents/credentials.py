"""Telling a file that holds credentials, by its name or its text, so that a folder's are not sent to a model."""

import re
from pathlib import Path

VERSION = "1"  # part of the cache's key: raise it when `in_text` changes

# Files of settings, in which any value given to a password is one. Code and prose also hold variables and examples.
_SETTINGS = ("", ".cfg", ".cnf", ".conf", ".config", ".ini", ".json", ".properties", ".toml", ".xml", ".yaml", ".yml")
_DATA = (*_SETTINGS, ".bak", ".csv", ".txt")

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
    (?P<name>pass(?:word|wd|phrase)|_pass|_pwd|secret|token|"auth"
      |(?:api|access|secret|private|account|signing|encryption|master|client)[-_]?key(?:[-_](?:base|data))?)
    ["']?[ \t]*(?P<sign>=>|[:=>])[ \t]*(?P<quote>["']?)(?P<value>[^\s"'<,;]{4,200})(?P<ends>["']?[ \t,;]*$)?
    """,
    re.VERBOSE | re.MULTILINE,
)
_PLACEHOLDER = re.compile(
    r"""
      ^[$%@!*~/.\\] | [{<\[(] | \.\.\. | … | xxx | \*\*\* | your | example | change[-_]?me | placeholder | redacted
    | ^(my|the)?[-_]?(pass(word|wd)?|pwd?|secret|token)$
    | ^(true|false|null|none|string|required|optional|inherit|read|write)$
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SHORTEST_RANDOM = 12


def by_name(path: Path) -> bool:
    name = Path(path.name.lower())
    if _NAME.fullmatch(name.name):
        return True
    return name.suffix in _DATA and (path.parent.name == "secrets" or bool(_DATA_STEM.fullmatch(name.stem)))


def in_text(text: str, suffix: str) -> str | None:
    """What kind of credential the text of a file with this lower-case suffix seems to hold, if any."""
    for kind, shapes in _SHAPES.items():
        if any(re.search(shape, text) for shape in shapes):
            return kind
    if not all(_PLACEHOLDER.search(password) for password in _IN_ADDRESS.findall(text)):
        return "an address with a password"
    if any(_looks_random(token) and not _PLACEHOLDER.search(token) for token in _IN_HEADER.findall(text)):
        return "an access token"
    if any(_is_secret(setting, suffix) for setting in _ASSIGNED.finditer(text.lower())):
        return "a password or a key"
    return None


def _is_secret(setting: re.Match[str], suffix: str) -> bool:
    value = setting["value"]
    if _PLACEHOLDER.search(value):
        return False
    is_whole = setting["quote"] or setting["ends"] is not None or setting["sign"] == ">"  # not the start of a sentence
    is_ambiguous = setting["name"] in ("token", '"auth"')  # a tokenizer has tokens too
    if suffix in _SETTINGS and is_whole and not is_ambiguous:
        return True
    return _looks_random(value)


def _looks_random(value: str) -> bool:
    """Digits among its letters tell it from a word, or from a name in a program."""
    return len(value) >= _SHORTEST_RANDOM and bool(re.search(r"\d[^\d_.]*[a-zA-Z]|[a-zA-Z][-_]?\d{3}", value))
