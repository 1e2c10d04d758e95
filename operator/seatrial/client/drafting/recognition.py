"""Tells credentials from other values, by their names and shapes."""

import re
from urllib.parse import parse_qsl

_CREDENTIAL_WORD = re.compile(
    r"(API|ACCESS|SECRET|PRIVATE|LICENSE|SSH|APP|AUTH|MASTER)?KEYS?|\w*(SECRETS?|TOKEN|PASSWORDS?|PASSWD|PASSPHRASE)"
    r"|(DB|PG|SSH|USER|ADMIN|ROOT)?(PASS|PWD|PW)|CRED(ENTIAL)?S?|O?AUTH|AUTHORIZATION|BEARER|COOKIES?|JWT|PAT|DSN"
    r"|PASSCODE|SIG(NATURE)?|WEBHOOK"
)
# A name that begins or ends with one of these says something about a credential, and holds none.
_PLAIN_FIRST = {"MAX", "MIN", "NUM", "USE", "EOS", "BOS", "PAD", "STOP", "SORT", "PRIMARY"}
_PLAIN_LAST = {"FILE", "PATH", "DIR", "NAME", "TYPE", "MODE", "METHOD", "LIMIT", "BUDGET", "COUNT", "RATE", "TTL", "K"}
_PLAIN_LAST |= {"USER", "USERNAME", "HOST", "PROVIDER", "SOCK", "THRESHOLD", "ENV", "VAR"}
_DIGEST_WORDS = {"COMMIT", "SHA", "SHA256", "REV", "REVISION", "REF", "DIGEST", "CHECKSUM"}
_SETTING = re.compile(r"|\d{1,4}|true|false|yes|no|on|off|none", re.IGNORECASE)
_TOKEN_START = r"(?:sk-|sk_live_|gh[oprsu]_|github_pat_|glpat-|hf_|xox.-|AKIA|AIza|eyJ)"
_WHOLE_VALUE = re.compile(rf"^({_TOKEN_START}|Bearer )|https?://[^/\s]*@|PRIVATE KEY")
_RANDOM = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)[^\W_]{32}")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:=|"\s*:\s*)["']?([^\s"'&;,$`{(\[][^\s"'&;]*)""")
# A credential within a longer text, such as a script.
_EMBEDDED = re.compile(
    rf"(?<![\w-])(?P<token>{_TOKEN_START}(?=[\w.-]*[A-Z\d])[\w.-]{{12,}})"
    r"""|://[^/\s:@]*:(?P<password>[^/\s$"'][^/\s"']*)@|Bearer (?P<bearer>[\w.~+/=-]{12,})"""
)


def is_credential(name: str, value: str) -> bool:
    if _SETTING.fullmatch(value):
        return False
    is_random = _RANDOM.search(value) and not _DIGEST_WORDS.intersection(_words(name))
    return bool(is_named_credential(name, value) or is_random or _WHOLE_VALUE.search(value) or credentials_in(value))


def is_named_credential(name: str, value: str) -> bool:
    words = _words(name)
    is_about_one = not words or name == "PWD" or words[0] in _PLAIN_FIRST or words[-1] in _PLAIN_LAST
    return not (is_about_one or _SETTING.fullmatch(value)) and any(map(_CREDENTIAL_WORD.fullmatch, words))


def credentials_in(text: str) -> list[str]:
    """Those in a command line, a script or a prompt."""
    pairs = _ASSIGNMENT.findall(text)
    assigned = [value for name, value in pairs if name != "key" and is_named_credential(name, value)]  # as in sort()
    return assigned + [found[found.lastgroup or 0] for found in _EMBEDDED.finditer(text)]


def url_has_credential(url: str) -> bool:
    login = re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url, re.IGNORECASE)
    return bool(login) or any(is_credential(*pair) for pair in parse_qsl(url.partition("?")[2]))


def is_plain_word(value: str) -> bool:
    """Such as `tiktoken`, `0.7` or `true`, which would be all over a log."""
    return re.fullmatch(r"[A-Za-z]{1,12}|\d{1,7}|\d*\.\d+", value) is not None


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z][A-Z\d]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
