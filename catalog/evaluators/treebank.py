"""Splits captions into words as COCO's evaluation does with Stanford's tokenizer, without Java."""

import html
import re

_LETTER = r"[^\W\d_]"
_ALNUM = r"[^\W_]"
_CLITIC = rf"(?i:'(?:s|d|m|re|ve|ll))(?!{_LETTER})"
_NOT = rf"(?i:n't)(?!{_LETTER})"
#: The first half of each word that is split into two tokens, such as "can" in "cannot".
_FUSED = r"(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|gim(?=me)|lem(?=me))"
#: One part of a hyphenated word. It may have a prefix, as in "o'clock" or "d'oeuvre".
_PART = rf"(?:[dolDOL]'(?={_ALNUM}{{2}}))?{_ALNUM}+"

#: Abbreviations keep their full stop. Those capitalised here match only with the capital, to tell
#: "Mass." from the word "mass".
_ABBREVIATIONS = """
    mr mrs ms dr drs prof sen rep lt col gen gov adm rev maj sgt cpl pvt capt st ste ave pres hon
    jr sr bros ph.d blvd rd mt ft esq inc co corp ltd dept assn univ intl bldg tel est ext sq
    etc al vs cf jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
    ala ariz calif colo conn ct fla ga ind kan ky md mich minn mo mont neb nev okla penn tenn va vt
    wis wyo Ark Del Ill La Mass Miss Ore Pa Tex Wash
"""
_ABBREVIATION = "|".join(
    f"{word[0] if word[0].isupper() else f'(?i:{word[0]})'}(?i:{re.escape(word[1:])})"
    for word in _ABBREVIATIONS.split()
)

#: As in a lexer, the longest match wins. A rule's capture group is the token. The rest is
#: lookahead, which counts toward the length but is not consumed.
_RULES = [
    re.compile(rule)
    for rule in (
        rf"({_LETTER}*[^\Wn\d_]){_NOT}",  # is|n't
        rf"({_FUSED})(?i:not|na|ta|me)",  # can|not
        rf"({_NOT}|{_CLITIC})",  # 's
        rf"({_PART}(?:[-_]{_PART})*)",  # t-shirt
        r"([A-Za-z0-9]+(?:-[A-Za-z]+){0,2}(?:/[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}){1,2})",  # and/or
        rf"({_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+)",  # A missing space joins sentences.
        rf"({_ALNUM}[A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+)",  # 2.5-inch
        r"([-+]?(?:\d*(?:[.:,]\d+)+|\d+))",  # 3:30
        r"((?:\d{1,4}[- ])?\d{1,4}/\d{1,4})",  # 1 1/2
        rf"((?:{_ABBREVIATION})\.)",  # St.
        r"((?i:no|nos|fig|figs)\.) ?\d",  # No. 5
        r"([A-Za-z](?:\.[A-Za-z])+\.)",  # U.S.
        r"([A-Za-z]\.)(?!$| (?:An?|The|There|This|It|He|She|They) )",  # An initial.
        rf"({_PART}\.)[,;:]",  # A full stop inside a sentence.
        r"([A-Z]+(?:[&+][A-Z]+)+)",  # AT&T
        r"((?i:'n'|'em|'till?|'cause|'[2-9]0s))",  # 'em
        r"('\d\d|'[nN])(?!\S)",  # '99
        r"('[tT])(?i:is|was)",  # 't|is
        rf"([yY]'){_LETTER}",  # y'|all
        rf"([A-HJ-XZn]'{_LETTER}{{2,}}|{_LETTER}+[aeiouy]'[aeiouA-Z]{_LETTER}*)",  # ma'am
        r"(https?://[^\s\"<>|()]+[^\s\"<>|.!?(){},-]|\w[\w.+-]*@\w+(?:\.\w+)*)",  # Addresses.
        rf"(@[A-Za-z_]\w*|#{_LETTER}+|</?[A-Za-z][\w:.-]*/?>)",  # Handles and tags.
        r"([:;=]-?[()DPp])(?![A-Za-z])",  # Smileys.
        r"([?!]+|\*+|_+|\.{3,}|-{2,4}|\S)",
    )
]
#: A fast path: a word of only ASCII letters is a token, without trying `_RULES`.
_PLAIN_WORD = re.compile(rf"(?!{_FUSED})[A-Za-z]+(?= |$)")

#: A rule sees at most this many characters, or text without spaces would take quadratic time.
_LONGEST_TOKEN = 500

_BRACKETS = {"(": "lrb", ")": "rrb", "[": "lsb", "]": "rsb", "{": "lcb", "}": "rcb"}
#: Brackets become words such as "-lrb-". COCO's script tries to drop them, but looks for "-LRB-"
#: in lower-cased text, so they stay.
_NAMES = str.maketrans({mark: f"-{name}-" for mark, name in _BRACKETS.items()} | {" ": "\xa0"})
_SYMBOLS = {"€": "$", "£": "#", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4"}
_APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
#: The tokens to drop: punctuation, and characters above U+FFFF, such as emoji.
_DROPPED = re.compile(r"[.?!,:;'`\"\u2010-\u2015\u2018-\u201f…«»\U00010000-\U0010ffff]|-+|\.{3,}")


def tokenize(caption: str) -> str:
    """The caption's words in lower case, joined by spaces, without punctuation."""
    text = re.sub("&(?:amp|lt|gt|quot|apos|nbsp);", lambda match: html.unescape(match[0]), caption)
    text = " ".join(text.replace(_APOSTROPHE, "'").split())
    words = []
    position = 0
    while position < len(text):
        token = _token_at(text, position)
        position += len(token)
        if text.startswith(" ", position):
            position += 1
        if not _DROPPED.fullmatch(token):
            words.append(_SYMBOLS.get(token) or token.lower().translate(_NAMES))
    return " ".join(words)


def _token_at(text: str, position: int) -> str:
    end = position + _LONGEST_TOKEN
    word = _PLAIN_WORD.match(text, position, end)
    if word:
        return word[0]
    matches = filter(None, (rule.match(text, position, end) for rule in _RULES))
    return max(matches, key=lambda match: match.end())[1]
